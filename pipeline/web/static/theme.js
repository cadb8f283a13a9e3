// Runs before the first paint, so that a chosen theme never flashes the other.
const chosenTheme = localStorage.getItem("pipeline-theme");
if (chosenTheme) document.documentElement.dataset.theme = chosenTheme;
