// Sort a table by the column whose heading was pressed. Blanks go last, in either direction.
const isBlank = (value) => [undefined, "", "nan", "None", "<NA>", "–"].includes(value);
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.firstElementChild.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[column].dataset.value);
      if (isBlank(a) || isBlank(b)) return isBlank(a) - isBlank(b);
      return sign * (Number.isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
    });
    table.tBodies[0].append(...rows);
  }));
}
