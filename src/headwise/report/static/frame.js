// MLflow's viewer shows a page in a frame that can follow no link, not even one to a place in the page.
if (location.protocol === "blob:") {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || event.defaultPrevented) return;
    event.preventDefault();
    const [file, place] = link.getAttribute("href").split("#");
    if (!file) document.getElementById(decodeURIComponent(place))?.scrollIntoView();
    else if (!file.startsWith("blob:")) link.replaceWith(`${link.textContent} (in MLflow, look for ${link.download || file} among the artifacts)`);
  });
}
