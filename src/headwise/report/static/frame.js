// MLflow's viewer shows a page in a sandboxed frame, which can follow no link and save no file. A notebook's can save.
if (self !== top && self.origin === "null") {
  const notebook = self.name === "notebook";
  for (const each of document.querySelectorAll("#share, #pages")) each.hidden = true;
  for (const link of document.querySelectorAll("main a[href]:not([href^='#'])")) {
    const [file, place] = link.getAttribute("href").split("#");
    const path = link.dataset.path ?? decodeURIComponent(file);
    if (link.download && notebook) continue;
    if (place !== undefined) link.removeAttribute("href"); // a head on another page
    else link.replaceWith(`${link.textContent} (${path}, ${notebook ? "in the result's folder" : "among the artifacts"})`);
  }
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.defaultPrevented) return;
    event.preventDefault();
    (document.getElementById(decodeURIComponent(link.getAttribute("href").slice(1))) ?? document.body).scrollIntoView();
  });
}
