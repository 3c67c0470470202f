// Light or dark: the system's choice until the reader makes one.

const KEY = "attnbench-theme";
const { dataset } = document.documentElement;

/**
 * Storage is refused where the page is sandboxed, as CI artefact viewers do.
 * @template T @param {(storage: Storage) => T} use
 */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

export function restoreTheme() {
  dataset.theme = withStorage((storage) => storage.getItem(KEY)) ?? "";
}

export function toggleTheme() {
  const systems = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (dataset.theme || systems) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(KEY, theme));
  dataset.theme = theme;
}
