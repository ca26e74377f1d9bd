// Scores a nodule again as its sliders move. `sliders.py` has read the curves at every position,
// so this only adds logits up. The words follow `wording.py`; the browser tests compare the two.
"use strict";
(() => {
  const OUTCOME = "p_outcome";
  const PATH_STEPS = 128;
  const SLIDES_FROM_PIXELS = 8;

  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const dot = (a, b) => sum(a.map((value, at) => value * b[at]));
  const add = (a, b, times = 1) => a.map((value, at) => value + times * b[at]);
  const readingOf = ([score, text, words, logits]) => ({ score, text, words, logits });

  function softmax(logits) {
    const powers = logits.map((logit) => Math.exp(logit - Math.max(...logits)));
    return powers.map((power) => power / sum(powers));
  }

  // Each concept's share of the step from the bias to the logits, by Simpson's rule on the way.
  function effectsOf({ bias, levels }, contributions, logits) {
    let slopes = levels.map(() => 0);
    for (let step = 0; step <= PATH_STEPS; step++) {
      const shares = softmax(add(bias, add(logits, bias, -1), step / PATH_STEPS));
      const mean = dot(shares, levels);
      const weight = step % PATH_STEPS === 0 ? 1 : step % 2 ? 4 : 2;
      const here = shares.map((share, at) => share * (levels[at] - mean));
      slopes = add(slopes, here, weight / (3 * PATH_STEPS));
    }
    return contributions.map((each) => dot(each, slopes));
  }

  function score(answers, readings) {
    return answers.map((answer, at) => {
      const contributions = readings.map((reading) => reading.logits[at]);
      const logits = contributions.reduce((total, each) => add(total, each), answer.bias);
      const shares = softmax(logits);
      const effects = effectsOf(answer, contributions, logits);
      return { ...answer, contributions, logits, shares, effects, value: dot(shares, answer.levels) };
    });
  }

  function signed(value, digits) {
    const text = Math.abs(value).toFixed(digits);
    return (value < 0 && Number(text) ? "-" : "+") + text;
  }

  function percent(share) {
    const whole = Math.round(100 * share);
    return whole < 1 ? "under 1%" : whole > 99 ? "over 99%" : `${whole}%`;
  }

  const effectText = (name, effect) => (name === OUTCOME ? signed(100 * effect, 1) : signed(effect, 2));
  const valueText = ({ name, value }) => (name === OUTCOME ? percent(value) : value.toFixed(1));

  // A browser moves a slider as soon as a finger lands on it, even to scroll the page. So a touch
  // counts only once it has moved sideways.
  function onSlide(slider, slid) {
    let touch = null;
    let value = slider.value;
    const listen = (kind, handle) => slider.addEventListener(kind, handle, { passive: true });
    listen("pointerdown", ({ pointerType, screenX, screenY }) => {
      touch = pointerType === "touch" ? { screenX, screenY, isSliding: false } : null;
      value = slider.value;
    });
    listen("pointermove", ({ screenX, screenY }) => {
      if (!touch) return;
      const [across, down] = [screenX - touch.screenX, screenY - touch.screenY].map(Math.abs);
      touch.isSliding ||= across > Math.max(SLIDES_FROM_PIXELS, down);
    });
    for (const kind of ["touchend", "touchcancel"]) listen(kind, () => (touch = null));
    listen("input", () => (touch && !touch.isSliding ? (slider.value = value) : slid()));
  }

  class Nodule {
    constructor(article, data) {
      this.article = article;
      this.data = data;
      this.concepts = data.concepts.map((concept, at) => ({
        ...concept,
        own: readingOf(concept.own),
        assumed: concept.assumed && readingOf(concept.assumed),
        written: concept.assumed && readingOf(concept.assumed),
        steps: concept.steps.map(readingOf),
        card: article.querySelector(`.concept[data-of="${at}"]`),
      }));
      this.unchanged = score(data.answers, this.concepts.map((concept) => concept.own));
      for (const concept of this.concepts) {
        const slider = (concept.slider = concept.card.querySelector("input"));
        onSlide(slider, () => {
          concept.assumed = concept.steps[Math.round((slider.value - slider.min) / slider.step)];
          this.updateAround(slider);
        });
        concept.card.querySelector(".undo").addEventListener("click", () => {
          this.reset([concept], slider);
          slider.focus({ preventScroll: true });
        });
      }
      this.resetButton = article.querySelector(".reset");
      this.resetButton.addEventListener("click", () => {
        if (this.assumed.length) this.reset(this.concepts, this.concepts[0].card);
      });
      // The figures stay as the command wrote them until the reader changes something.
      this.drawCurves(score(data.answers, this.readings));
      for (const flags of article.querySelectorAll('[data-show="flags"]')) flags.textContent = this.flags;
    }

    get readings() {
      return this.concepts.map((concept) => concept.assumed ?? concept.own);
    }

    get assumed() {
      return this.concepts.filter((concept) => concept.assumed);
    }

    get flags() {
      const flag = ({ argument, assumed }) => `--assume ${argument}=${Number(assumed.score.toPrecision(6))}`;
      return this.assumed.map(flag).join(" ");
    }

    get values() {
      return Object.fromEntries(this.assumed.map(({ name, assumed }) => [name, assumed.score]));
    }

    restore(values) {
      for (const concept of this.concepts) {
        const readings = [concept.written, ...concept.steps];
        concept.assumed = readings.find((each) => each && each.score === values[concept.name]) ?? null;
        concept.slider.value = (concept.assumed ?? concept.own).score;
      }
      this.update();
    }

    reset(concepts, still) {
      for (const concept of concepts) {
        concept.assumed = null;
        concept.slider.value = concept.own.score;
      }
      this.updateAround(still);
    }

    // The sentence above may gain or lose a line, which mustn't move what is under the pointer.
    updateAround(element) {
      const top = element.getBoundingClientRect().top;
      this.update();
      window.scrollBy(0, element.getBoundingClientRect().top - top);
    }

    update() {
      const scored = score(this.data.answers, this.readings);
      const [texts, bars] = [this.texts(scored), this.bars(scored)];
      for (const element of this.article.querySelectorAll("[data-show]")) {
        element.textContent = texts[element.dataset.show];
      }
      for (const element of this.article.querySelectorAll("[data-bar]")) {
        const [kind, length] = bars[element.dataset.bar];
        element.className = kind;
        element.style.width = `${length.toFixed(1)}%`;
      }
      for (const element of this.article.querySelectorAll("[data-of]")) {
        element.toggleAttribute("data-assumed", Boolean(this.concepts[element.dataset.of].assumed));
      }
      this.article.classList.toggle("changed", this.assumed.length > 0);
      this.resetButton.ariaDisabled = this.assumed.length === 0; // `disabled` would drop the focus
      this.drawCurves(scored);
      this.article.dispatchEvent(new Event("rescored"));
    }

    texts(scored) {
      const rating = scored.at(-1);
      const { shares, levels, value } = rating;
      const spread = Math.sqrt(dot(shares, levels.map((level) => (level - value) ** 2)));
      const texts = {
        verdict: scored.map((answer, at) => this.verdict(answer, this.unchanged[at])).join(" "),
        "rating-words": this.ratingWords(value),
        likely: this.likely(rating).join(", "),
        p_malignant: percent(shares[2] / 2 + shares[3] + shares[4]),
        spread: spread.toFixed(2),
        confidence: (1 - spread / 2).toFixed(2),
        flags: this.flags,
      };
      shares.forEach((share, at) => (texts[`share-${levels[at]}`] = percent(share)));
      this.readings.forEach((reading, at) => {
        texts[`score-${at}`] = reading.text;
        texts[`words-${at}`] = reading.words;
      });
      for (const answer of scored) {
        const { name } = answer;
        const putLogits = (key, logits) => logits.forEach((logit, at) => (texts[`${key}-${at}`] = signed(logit, 3)));
        texts[name] = valueText(answer);
        texts[`exact-${name}`] = name === OUTCOME ? `${(100 * answer.value).toFixed(1)}%` : answer.value.toFixed(2);
        answer.effects.forEach((effect, at) => (texts[`effect-${name}-${at}`] = effectText(name, effect)));
        answer.contributions.forEach((logits, at) => putLogits(`logit-${name}-${at}`, logits));
        putLogits(`logits-${name}`, answer.logits);
      }
      return texts;
    }

    // Each bar's class, and its length in percent of its track.
    bars(scored) {
      const bars = {};
      for (const { name, effects } of scored) {
        const axis = Math.max(this.data.shortestAxes[name], ...effects.map(Math.abs));
        effects.forEach((effect, at) => {
          bars[`effect-${name}-${at}`] = [effect > 0 ? "raises" : "lowers", (50 * Math.abs(effect)) / axis];
        });
      }
      const rating = scored.at(-1);
      rating.levels.forEach((level, at) => {
        bars[`share-${level}`] = [this.likely(rating).includes(level) ? "likely" : "faint", 100 * rating.shares[at]];
      });
      return bars;
    }

    likely({ levels, shares }) {
      const least = Math.min(this.data.setThreshold, Math.max(...shares));
      return levels.filter((_, at) => shares[at] >= least);
    }

    ratingWords(value) {
      return this.data.ratingWords[Math.round(Number(value.toFixed(1))) - 1];
    }

    verdict(answer, unchanged) {
      const { name, effects } = answer;
      const parts = [
        name === OUTCOME
          ? `Probability of a malignant outcome: ${valueText(answer)}.`
          : `Malignancy ${valueText(answer)} of 5: ${this.ratingWords(answer.value)}.`,
      ];
      const strongest = [...effects.keys()].sort((a, b) => Math.abs(effects[b]) - Math.abs(effects[a]));
      for (const [verb, sign] of [["Raised", 1], ["Lowered", -1]]) {
        const reasons = strongest
          .filter((at) => sign * effects[at] >= answer.worthMentioning)
          .slice(0, this.data.reasons)
          .map((at) => this.reason(answer, at));
        if (reasons.length) parts.push(`${verb} most by ${reasons.join(" and ")}.`);
      }
      if (parts.length === 1) parts.push("No concept moves it far from a typical nodule's.");
      if (this.assumed.length) parts.push(`Without the assumptions it is ${valueText(unchanged)}.`);
      return parts.join(" ");
    }

    reason(answer, at) {
      const { name, qualifier, direction, assumed } = this.concepts[at];
      const [{ score, words }, effect] = [this.readings[at], answer.effects[at]];
      const amount = effectText(answer.name, effect) + (answer.name === OUTCOME ? " points" : "");
      const marked = assumed ? "assumed " : "";
      if (!this.data.absentWords.includes(words)) return `${marked}${name} (${qualifier}${words}, ${amount})`;
      if (direction * effect > 0) return `a hint of ${marked}${name} (score ${score.toFixed(2)}, ${amount})`;
      return `the ${marked}absence of ${name} (${amount})`;
    }

    // A curve is this nodule's answer at each value of one concept, with the others as they stand.
    drawCurves(scored) {
      this.concepts.forEach(({ card, slider, steps, own }, concept) => {
        const now = this.readings[concept];
        slider.setAttribute("aria-valuetext", `${now.text}, ${now.words}`);
        for (const chart of card.querySelectorAll(".curve")) {
          const at = chart.dataset.answer;
          const { levels, logits } = scored[at];
          const others = add(logits, now.logits[at], -1);
          const place = (reading) => [
            (100 * (reading.score - slider.min)) / (slider.max - slider.min),
            (100 * (levels.at(-1) - dot(softmax(add(others, reading.logits[at])), levels))) / (levels.at(-1) - levels[0]),
          ];
          chart.querySelector("polyline").setAttribute("points", steps.map(place).join(" "));
          for (const [selector, reading] of [[".own", own], [".now", now]]) {
            const [x, y] = place(reading);
            Object.assign(chart.querySelector(selector).style, { left: `${x}%`, top: `${y}%` });
          }
        }
      });
    }
  }

  for (const data of document.querySelectorAll('.nodule > script[type="application/json"]')) {
    data.parentElement.sliders = new Nodule(data.parentElement, JSON.parse(data.textContent));
  }
})();
