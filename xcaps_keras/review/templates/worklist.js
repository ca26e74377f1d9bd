// Sorts and filters the worklist. The choice is kept for the way back from a scan's page.
"use strict";
(() => {
  const form = document.querySelector("form");
  const body = document.querySelector("#scans tbody");
  const headings = document.querySelectorAll("#scans thead button");
  const rows = [...body.rows];

  function isWanted({ dataset, textContent }, { least, words }) {
    const text = textContent.toLowerCase();
    if (!words.toLowerCase().split(/\s+/).every((word) => text.includes(word))) return false;
    if (least === "none") return dataset.count === "0";
    return least === "warned" ? dataset.warned !== "0" : Number(dataset.category) >= Number(least);
  }

  function show() {
    const choice = Object.fromEntries(new FormData(form));
    const compare = (a, b) => (choice.order === "name" ? a.localeCompare(b) : b - a);
    body.append(...[...rows].sort((a, b) => compare(a.dataset[choice.order], b.dataset[choice.order])));
    for (const row of rows) row.hidden = !isWanted(row, choice);
    for (const { value, parentElement } of headings) {
      parentElement.ariaSort = value !== choice.order ? null : value === "name" ? "ascending" : "descending";
    }
    const shown = rows.filter((row) => !row.hidden).length;
    document.querySelector("#shown").textContent = shown < rows.length ? `${shown} of ${rows.length} scans are shown.` : "";
    try {
      sessionStorage.setItem(location.pathname, JSON.stringify(choice));
    } catch {} // the browser may forbid storage
  }

  form.addEventListener("input", show);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const heading of headings) {
    heading.addEventListener("click", () => {
      form.elements.order.value = heading.value;
      show();
    });
  }
  try {
    for (const [name, value] of Object.entries(JSON.parse(sessionStorage.getItem(location.pathname)) ?? {})) {
      form.elements[name].value = value;
    }
  } catch {}
  show();
})();
