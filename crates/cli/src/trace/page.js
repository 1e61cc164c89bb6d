// Gives each canvas a player, which shows one pass at a time in place of the list of all.
const PACE_MS = 600;

for (const canvas of document.querySelectorAll(".canvas")) {
  const rows = [...canvas.children];
  if (rows.length < 2) continue;

  const make = (tag, fields) => Object.assign(document.createElement(tag), fields);
  const play = make("button", { textContent: "Play" });
  const all = make("button", { textContent: "All passes", disabled: true });
  const slider = make("input", { type: "range", max: rows.length - 1, value: 0, ariaLabel: "Pass" });
  const player = make("div", { className: "player" });
  player.append(play, slider, all);
  canvas.before(player);

  let timer = null;
  const show = (only) => {
    rows.forEach((row, index) => (row.hidden = only !== null && index !== only));
    all.disabled = only === null;
    slider.value = only ?? 0;
  };
  const pause = () => {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  };
  const isAtEnd = () => slider.valueAsNumber === rows.length - 1;

  play.onclick = () => {
    if (timer !== null) return pause();
    show(isAtEnd() ? 0 : slider.valueAsNumber);
    play.textContent = "Pause";
    timer = setInterval(() => {
      show(slider.valueAsNumber + 1);
      if (isAtEnd()) pause();
    }, PACE_MS);
  };
  slider.oninput = () => {
    pause();
    show(slider.valueAsNumber);
  };
  all.onclick = () => {
    pause();
    show(null);
  };
}
