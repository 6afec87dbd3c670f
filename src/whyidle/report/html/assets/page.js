// Starts the page: the theme, the table of contents, the menus and the charts.
const charts = [...document.querySelectorAll("figure[data-chart]")].map((figure) => new Chart(figure));
const themeButton = document.getElementById("theme");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  themeButton.setAttribute("aria-pressed", dark);
  charts.forEach((chart) => chart.build());
}

setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
themeButton.addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
// Paper is always light, and a canvas does not follow the style sheet by itself.
for (const name of ["beforeprint", "afterprint"]) {
  addEventListener(name, () => {
    const root = document.documentElement.dataset;
    root.theme = name === "afterprint" && themeButton.getAttribute("aria-pressed") === "true" ? "dark" : "light";
    charts.forEach((chart) => chart.build());
  });
}

// In a notebook's frame, a link to a fragment would load the notebook itself.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    const section = document.getElementById(link.getAttribute("href").slice(1));
    event.preventDefault();
    section.focus({ preventScroll: true });
    scrollBy(0, section.getBoundingClientRect().top - 66);
  });
}

for (const menu of document.querySelectorAll(".switch select")) {
  const panels = menu.closest(".switch").querySelectorAll(".panel");
  const show = () => panels.forEach((panel, n) => (panel.hidden = n !== menu.selectedIndex));
  menu.addEventListener("change", show);
  show(); // a reload may restore the menu's choice
}
