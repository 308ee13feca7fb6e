// Loops over typed arrays, whose own methods are several times slower.

export function sumBy(groups, values, size) {
  const sums = new Float64Array(size);
  for (let i = 0; i < groups.length; i++) sums[groups[i]] += values[i];
  return sums;
}

export function take(column, indexes) {
  const taken = new column.constructor(indexes.length);
  for (let i = 0; i < indexes.length; i++) taken[i] = column[indexes[i]];
  return taken;
}

// The values, with 0 where the flag is not set. Null flags are all set.
export function only(values, flags) {
  if (!flags || !values) return values ?? flags;
  const kept = values.slice();
  for (let i = 0; i < kept.length; i++) kept[i] *= flags[i];
  return kept;
}

export function total(values) {
  let sum = 0;
  for (let i = 0; i < values.length; i++) sum += values[i];
  return sum;
}
