/**
 * Items by key, in the order in which the keys first appear.
 * @template T @param {T[]} items @param {(item: T) => unknown} keyOf @returns {T[][]}
 */
export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

export const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** @template T @param {T[]} values */
export const unique = (values) => [...new Set(values)];

/** @template T @param {(T | Falsy)[]} values */
export const present = (values) => /** @type {T[]} */ (values.filter(Boolean));

/** The first of the largest. @template T @param {T[]} items @param {(item: T) => number} size */
export function maxBy(items, size) {
  return items.reduce((best, item) => (size(item) > size(best) ? item : best));
}

/** @template T @param {T[]} items @param {(item: T) => number} rank */
export const sortedBy = (items, rank) => items.toSorted((a, b) => rank(a) - rank(b));

/**
 * The highest first score first, with each later score breaking the ties of those before it.
 * @template T @param {T[]} items @param {(item: T) => (number | boolean)[]} scoresOf
 */
export function rankedBy(items, scoresOf) {
  return items.map((item) => ({ item, scores: scoresOf(item).map(Number) }))
    .sort((a, b) => b.scores.map((score, at) => score - a.scores[at]).find(Boolean) ?? 0)
    .map(({ item }) => item);
}

/** @param {number} first @param {number} last */
export const upTo = (first, last) => Array.from({ length: last - first + 1 }, (_, n) => first + n);

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {number[]} values */
export const mean = (values) => sum(values) / values.length;

/** @param {number[]} values */
export const geometricMean = (values) => Math.exp(mean(values.map(Math.log)));
