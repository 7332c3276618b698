// Sorting and searching the rows to re-check. Without scripts the table is simply in its first order.
const table = document.querySelector("table.rows");
if (table) {
  const body = table.tBodies[0], search = document.getElementById("search");
  search.hidden = false;
  search.addEventListener("input", () => {
    const wanted = search.value.trim().toLowerCase();
    for (const row of body.rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
  });
  [...table.tHead.rows[0].cells].forEach((head, column) => {
    const button = document.createElement("button");
    button.append(...head.childNodes);
    head.append(button);
    button.addEventListener("click", () => {
      const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const text = (row) => row.cells[column].textContent.trim();
      const compare = (a, b) => Number(a) - Number(b) || a.localeCompare(b, undefined, {numeric: true});
      body.append(...[...body.rows].sort((a, b) => sign * compare(text(a), text(b))));
    });
  });
}
