// All that the reader has chosen lives after the # of the address, so that any view can be shared.

const settings = () => new URLSearchParams(location.hash.slice(1));

/** @param {string} name */
export const setting = (name) => settings().get(name) || null;

/** The address of this page with some settings changed; null removes one. @param {Settings} changes */
export function address(changes) {
  const changed = settings();
  for (const [name, value] of Object.entries(changes)) {
    if (value) changed.set(name, value);
    else changed.delete(name);
  }
  return `#${changed}`;
}

/** Another view from its top, with every choice kept. @param {string} view @param {Settings} [changes] */
export function viewAddress(view, changes) {
  const ofCharts = [...settings().keys()].filter((name) => /^(zoom|hide)-/.test(name));
  return address({ view, ...without(["show", ...ofCharts]), ...changes });
}

/** @param {string[]} names @returns {Settings} */
export const without = (names) => Object.fromEntries(names.map((name) => [name, null]));

/** The settings that mean nothing on another machine. */
export const OF_ONE_MACHINE = ["commit", "base", "head", "base-machine", "finding"];

/** @param {string} machine */
export const machineAddress = (machine) => address({ ...without(OF_ONE_MACHINE), machine });

/** @param {Settings} changes */
export function choose(changes) {
  location.hash = address(changes);
}

/** Changes the address without drawing, and adds no step for Back. @param {Settings} changes */
export function pin(changes) {
  history.replaceState(null, "", address(changes));
}
