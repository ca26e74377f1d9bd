// A reader's verdicts and values: shown in the scan's table, kept over a reload, and saved as the
// file that `corrections.py` reads.
(() => {
  const bar = document.querySelector("#corrections");
  const articles = [...document.querySelectorAll("article.nodule")];
  const verdictOf = (article) => article.querySelector(".verdict :checked").value || null;
  const decisions = () =>
    articles.map((article) => ({
      point_lps: JSON.parse(article.dataset.point),
      verdict: verdictOf(article),
      assume: article.sliders?.values ?? JSON.parse(article.dataset.assume),
    }));
  const written = JSON.stringify(decisions());
  // A page that is written again, with the corrections in it, starts afresh.
  const key = [location.pathname, bar.dataset.pixels].join();
  let saved = written;
  let isStored = true;

  function showInTable(article) {
    const verdict = verdictOf(article);
    article.dataset.verdict = verdict ?? "";
    const row = document.querySelector(`[data-row="${article.id}"]`);
    for (const mark of [article, row].flatMap((part) => [...(part?.querySelectorAll(".decided") ?? [])])) {
      mark.textContent = `${verdict} by the reader`;
      mark.toggleAttribute("data-verdict", Boolean(verdict));
    }
    row?.classList.toggle("changed", article.classList.contains("changed"));
    for (const cell of row?.querySelectorAll("[data-copy]") ?? []) {
      cell.textContent = article.querySelector(`[data-show="${cell.dataset.copy}"]`).textContent;
    }
  }

  function update(article) {
    showInTable(article);
    const now = JSON.stringify(decisions());
    bar.hidden = now === written;
    document.body.classList.toggle("has-changes", now !== written);
    try {
      if (now === written) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify([written, now]));
    } catch {
      isStored = false; // the browser forbids storage, so leaving the page will ask first
    }
  }

  function restore(text) {
    const now = decisions();
    JSON.parse(text).forEach((decision, at) => {
      if (JSON.stringify(decision) === JSON.stringify(now[at])) return;
      articles[at].querySelector(`.verdict [value="${decision.verdict ?? ""}"]`).checked = true;
      articles[at].sliders?.restore(decision.assume);
      update(articles[at]);
    });
  }

  for (const article of articles) {
    article.addEventListener("rescored", () => update(article));
    article.querySelector(".verdict").addEventListener("change", () => update(article));
  }
  bar.querySelector(".discard").addEventListener("click", () => restore(written));
  bar.querySelector(".save").addEventListener("click", () => {
    const { scan, pixels } = bar.dataset;
    const text = JSON.stringify({ xcaps_corrections: 1, scan, pixels, nodules: decisions() }, null, 1);
    const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
    Object.assign(document.createElement("a"), { href, download: `corrections-${scan}.json` }).click();
    saved = JSON.stringify(decisions());
  });
  addEventListener("beforeunload", (event) => {
    if (!isStored && ![written, saved].includes(JSON.stringify(decisions()))) event.preventDefault();
  });
  try {
    const [before, stored] = JSON.parse(localStorage.getItem(key)) ?? [];
    if (before === written) restore(stored);
  } catch {}
})();
