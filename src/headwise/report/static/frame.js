// MLflow's viewer shows a page in a frame that can neither open nor save another file, so such a link says where it is.
if (location.protocol === "blob:") {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || /^(#|blob:)/.test(link.getAttribute("href"))) return;
    event.preventDefault();
    const file = link.download ? `figures/${link.download}` : link.getAttribute("href").split("#")[0];
    link.replaceWith(`${link.textContent} (this viewer opens no other file: ${file} is among the run's artifacts)`);
  });
}
