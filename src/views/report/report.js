const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const verdict = /** @type {HTMLSelectElement} */ (document.getElementById("verdict"));
const shown = /** @type {HTMLElement} */ (document.getElementById("shown"));
const features = Array.from(document.querySelectorAll("article"));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const feature of features) {
    const text = (feature.textContent ?? "").toLowerCase();
    const hasVerdict = verdict.value === "" || feature.dataset.verdict === verdict.value;
    feature.hidden = !hasVerdict || !words.every((word) => text.includes(word));
  }
  shown.textContent = `${features.filter((feature) => !feature.hidden).length} of ${features.length} features`;
}

search.addEventListener("input", filter);
verdict.addEventListener("change", filter);
