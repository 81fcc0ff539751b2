// MLflow's viewer shows a page in a sandboxed frame, which can follow no link and save no file. A notebook's can save.
const framed = self !== top && self.origin === "null";
if (framed) {
  const notebook = self.name === "notebook";
  for (const each of document.querySelectorAll("#share, #pages")) each.hidden = true;
  for (const link of document.querySelectorAll("main a[href]:not([href^='#'])")) {
    const [file, place] = link.getAttribute("href").split("#");
    const path = link.dataset.path ?? decodeURIComponent(file);
    if (link.download && notebook) continue;
    if (place !== undefined) link.removeAttribute("href"); // a head on another page
    else link.replaceWith(`${link.textContent} (${path}, ${notebook ? "in the result's folder" : "among the artifacts"})`);
  }
}
// A link to a place on the page only scrolls there, if the address holds the reader's choices or there is none.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.defaultPrevented || link.getAttribute("href").includes("=")) return;
  const place = document.getElementById(decodeURIComponent(link.getAttribute("href").slice(1))) ?? document.body;
  place.closest("details")?.setAttribute("open", "");
  if (!framed && !location.hash.includes("=")) return;
  event.preventDefault();
  document.querySelector(".sought-row")?.classList.remove("sought-row");
  place.closest("tr")?.classList.add("sought-row");
  place.scrollIntoView();
});
