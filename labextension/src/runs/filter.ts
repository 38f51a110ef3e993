// What is typed in the Runs tab's filter: words to find, and conditions such as `loss < 0.1`.

import { type IColumn, type IRun, numberOf, type Value } from './rows';

type Test = (run: IRun) => boolean;

export interface IFilter {
  matches: Test;
  /** The first condition that cannot be judged. No run matches it. */
  fault?: { kind: 'column' | 'number' | 'date'; text: string };
}

const WORD = String.raw`"[^"]*"|'[^']*'|[^\s<>=!"]+`;
const TERM = new RegExp(String.raw`(${WORD})\s*(<=|>=|!=|==?|<|>)\s*(${WORD})?|"[^"]*"|\S+`, 'g');
const DAY_SECONDS = 86_400;

function unquoted(word: string): string {
  return /^(["']).*\1$/.test(word) ? word.slice(1, -1) : word;
}

function has(run: IRun, text: string): boolean {
  const texts = [run.id, ...Object.values(run.values).flat()];
  return texts.some(each => typeof each === 'string' && each.toLowerCase().includes(text));
}

/** By its name in any letter case, or else by the end of it, if only one ends so. */
function columnNamed(name: string, columns: IColumn[]): IColumn | undefined {
  const lower = name.toLowerCase();
  const ending = columns.filter(each => each.name.toLowerCase().endsWith(`.${lower}`));
  return (
    columns.find(each => each.name === name) ??
    columns.find(each => each.name.toLowerCase() === lower) ??
    columns.find(each => each.kind === 'tags' && lower === 'tag') ??
    (ending.length === 1 ? ending[0] : undefined)
  );
}

function equals(value: Value | undefined, text: string): boolean {
  if (Array.isArray(value)) {
    return value.some(each => equals(each, text));
  }
  if (typeof value === 'number') {
    return text.trim() !== '' && value === Number(text);
  }
  return String(value ?? '').toLowerCase() === text.toLowerCase();
}

/** The first and last moment that a date stands for, by the browser's clock. */
function moments(text: string): [number, number] {
  const isDay = /^\d{4}-\d\d-\d\d$/.test(text);
  const isTime = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d$/.test(text);
  const first = isDay || isTime ? Date.parse(isDay ? `${text}T00:00` : text) / 1000 : NaN;
  return [first, first + (isDay ? DAY_SECONDS : 60) - 0.001];
}

function isInRange(value: number, sign: string, [first, last]: [number, number]): boolean {
  switch (sign) {
    case '<':
      return value < first;
    case '<=':
      return value <= last;
    case '>':
      return value > last;
    case '>=':
      return value >= first;
    default:
      return (first <= value && value <= last) !== (sign === '!=');
  }
}

function condition(column: IColumn, sign: string, text: string): Test | IFilter['fault'] {
  const isDate = column.kind === 'date';
  if (!isDate && !/[<>]/.test(sign)) {
    return run => equals(run.values[column.name], text) !== (sign === '!=');
  }
  const range: [number, number] = isDate ? moments(text) : [Number(text), Number(text)];
  if (Number.isNaN(range[0])) {
    return { kind: isDate ? 'date' : 'number', text };
  }
  return run => isInRange(numberOf(run.values[column.name]), sign, range);
}

/** A run must meet every term. A condition that has no value yet is still being typed. */
export function parseFilter(typed: string, columns: IColumn[]): IFilter {
  const tests: Test[] = [];
  for (const [term, name, sign, value] of typed.matchAll(TERM)) {
    if (/^(and|&&?|,)$/i.test(term)) {
      continue;
    } else if (!sign) {
      const text = unquoted(term).toLowerCase();
      tests.push(run => has(run, text));
    } else if (value !== undefined) {
      const column = columnNamed(unquoted(name), columns);
      const test = column && condition(column, sign, unquoted(value.replace(/,$/, '')));
      if (typeof test !== 'function') {
        return { matches: () => false, fault: test ?? { kind: 'column', text: unquoted(name) } };
      }
      tests.push(test);
    }
  }
  return { matches: run => tests.every(test => test(run)) };
}
