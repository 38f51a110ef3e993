// The table of runs as the server sends it, its order, and which columns are worth showing.

/** A number that JSON cannot hold comes as text: "NaN", "Infinity", or a very large integer. */
export type Value = string | number | boolean | string[] | null;

export interface IColumn {
  name: string;
  group: 'facts' | 'inputs' | 'results' | 'curves';
  /** Of the facts that are not shown as they come. */
  kind?: 'state' | 'date' | 'duration' | 'tags';
}

export interface IRun {
  /** A job's id, or `ID_3` for a task. */
  id: string;
  kind: string;
  has_data: boolean;
  /** All that its result holds, scalars or not. */
  variables: string[];
  values: Record<string, Value | undefined>;
}

export interface IRuns {
  columns: IColumn[];
  /** Newest first. */
  runs: IRun[];
}

export interface IOrder {
  column: string;
  descending: boolean;
}

const MOST_BY_DEFAULT = 40;
const DIGITS = 6;
const NUMBER_AS_TEXT = /^-?(Infinity|\d{16,})$/;
const collator = new Intl.Collator(undefined, { numeric: true });
const FIRST_FACTS = ['id', 'name', 'state', 'tags'];
const KINDS: Record<string, IColumn['kind']> = {
  state: 'state',
  tags: 'tags',
  created: 'date',
  seconds: 'duration'
};

/** The server's answer, with what names a run first, and its other facts after its values. */
export function arranged({ columns, runs }: IRuns): IRuns {
  // A variable may be named `constructor`, which every plain object seems to have.
  runs.forEach(run => Object.setPrototypeOf(run.values, null));
  const facts = columns
    .filter(each => each.group === 'facts')
    .map(each => ({ ...each, kind: KINDS[each.name] }));
  return {
    runs,
    columns: [
      ...facts.filter(each => FIRST_FACTS.includes(each.name)),
      ...columns.filter(each => each.group !== 'facts'),
      ...facts.filter(each => !FIRST_FACTS.includes(each.name))
    ]
  };
}

/** NaN if it is none. */
export function numberOf(value: Value | undefined): number {
  if (typeof value === 'string') {
    return NUMBER_AS_TEXT.test(value) ? Number(value) : NaN;
  }
  return typeof value === 'number' || typeof value === 'boolean' ? Number(value) : NaN;
}

/** In full, and as Python writes it. */
export function fullText(value: Value | undefined): string {
  if (typeof value === 'boolean') {
    return value ? 'True' : 'False';
  }
  return Array.isArray(value) ? value.join(', ') : String(value ?? '');
}

export function shortText(value: Value | undefined): string {
  if (typeof value !== 'number' || Number.isSafeInteger(value)) {
    return fullText(value);
  }
  const rounded =
    Math.abs(value) < 10 ** DIGITS ? Number(value.toPrecision(DIGITS)) : Math.round(value);
  return Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

/** Numbers come before text. Runs with NaN or no value come last in both directions. */
export function sorted(runs: IRun[], order: IOrder | null): IRun[] {
  if (!order) {
    return runs;
  }
  const sign = order.descending ? -1 : 1;
  const keyed = runs.map(run => {
    const value = run.values[order.column];
    const [number, text] = [numberOf(value), fullText(value)];
    const tier = !Number.isNaN(number) ? 0 : text === '' ? 3 : text === 'NaN' ? 2 : 1;
    return { run, number, text, tier };
  });
  keyed.sort(
    (a, b) =>
      a.tier - b.tier ||
      sign * (a.tier ? collator.compare(a.text, b.text) : Math.sign(a.number - b.number) || 0)
  );
  return keyed.map(each => each.run);
}

/** For each column, how many of these runs have a value, and whether two of those differ. */
function survey(runs: IRun[]): Map<string, { count: number; varies: boolean; first: Value }> {
  const found = new Map<string, { count: number; varies: boolean; first: Value }>();
  for (const run of runs) {
    for (const [name, value] of Object.entries(run.values)) {
      if (value === undefined || fullText(value) === '') {
        continue;
      }
      const seen = found.get(name) ?? { count: 0, varies: false, first: value };
      seen.count++;
      seen.varies ||= seen.first !== value;
      found.set(name, seen);
    }
  }
  return found;
}

/**
 * The columns to show until the user chooses: the `facts` and results that these runs have, and
 * the inputs that are not the same in all. Of too many, those that vary and most runs have.
 */
export function usualColumns(columns: IColumn[], runs: IRun[], facts: string[]): Set<string> {
  const found = survey(runs);
  const worthShowing = columns.flatMap(({ name, group }) => {
    const seen = found.get(name);
    if (!seen || group === 'facts') {
      return [];
    }
    const isConstant = !seen.varies && seen.count === runs.length && runs.length > 1;
    return group === 'inputs' && isConstant ? [] : [{ name, ...seen }];
  });
  worthShowing.sort((a, b) => Number(b.varies) - Number(a.varies) || b.count - a.count);
  const names = worthShowing.slice(0, MOST_BY_DEFAULT).map(each => each.name);
  return new Set([...facts.filter(name => found.has(name)), ...names]);
}
