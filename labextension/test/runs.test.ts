import assert from 'node:assert/strict';
import { test } from 'node:test';

import { parseFilter } from '../src/runs/filter';
import {
  arranged,
  type IColumn,
  type IRun,
  shortText,
  sorted,
  usualColumns
} from '../src/runs/rows';

const NOON = new Date(2025, 0, 31, 12).getTime() / 1000;

function run(id: string, values: IRun['values']): IRun {
  return { id, kind: 'cell', has_data: true, variables: [], values };
}

function group(name: IColumn['group'], names: string): IColumn[] {
  return names.split(' ').map(each => ({ name: each, group: name }));
}

const { runs, columns } = arranged({
  columns: [
    ...group('facts', 'created tags note'),
    ...group('inputs', 'config.rate opt seed constructor'),
    ...group('results', 'loss done')
  ],
  runs: [
    run('a', { loss: 10, opt: 'adam', seed: 1, 'config.rate': 0.001, created: NOON, tags: [] }),
    run('b', { loss: 'NaN', opt: 'sgd', seed: 1, tags: ['For paper'], created: NOON + 86_400 }),
    run('c', { loss: 9, opt: 'AdamW', seed: 1, done: true, note: 'x = 1 fails' }),
    run('d', { seed: 1 }),
    run('e', { loss: 'Infinity', seed: 1 }),
    run('f', { loss: -2e-7, seed: 1 })
  ]
});

function ids(some: IRun[]): string {
  return some.map(each => each.id).join('');
}

test('numbers sort as numbers, and NaN and gaps come last in both directions', () => {
  assert.equal(ids(sorted(runs, { column: 'loss', descending: false })), 'fcaebd');
  assert.equal(ids(sorted(runs, { column: 'loss', descending: true })), 'eacfbd');
  assert.equal(ids(sorted(runs, { column: 'opt', descending: true })), 'bcadef');
});

test('a filter takes words and conditions as people type them', () => {
  const cases = {
    '': 'abcdef',
    ' ADAM ': 'ac',
    'opt=adam': 'a',
    "Opt == 'ADAM'": 'a',
    'opt != sgd loss<=9': 'cf',
    'opt=adam, loss > 1': 'a',
    'loss > 1 and loss < 10': 'c',
    'loss > 9': 'ae',
    'loss <': 'abcdef',
    'loss=nan': 'b',
    'rate=1e-3': 'a',
    'done=true': 'c',
    'tag="for paper"': 'b',
    '"x = 1"': 'c',
    'constructor=""': 'abcdef',
    'created=2025-01-31': 'a',
    'created > 2025-01-31': 'b',
    'created <= "2025-01-31 12:00"': 'a'
  };
  for (const [typed, expected] of Object.entries(cases)) {
    assert.equal(ids(runs.filter(parseFilter(typed, columns).matches)), expected, typed);
  }
});

test('a condition that cannot be judged is named', () => {
  assert.deepEqual(parseFilter('los<1', columns).fault, { kind: 'column', text: 'los' });
  assert.deepEqual(parseFilter('loss<0,1', columns).fault, { kind: 'number', text: '0,1' });
  assert.deepEqual(parseFilter('created>May', columns).fault, { kind: 'date', text: 'May' });
});

test('an input that is the same in all runs is hidden at first', () => {
  const shown = (some: IRun[]) => [...usualColumns(columns, some, ['tags', 'note'])].sort();
  assert.deepEqual(shown(runs), ['config.rate', 'done', 'loss', 'note', 'opt', 'tags']);
  assert.deepEqual(shown(runs.slice(0, 1)), ['config.rate', 'loss', 'opt', 'seed']);
});

test('values are short, and whole numbers are never rounded', () => {
  const values = [0.1 + 0.2, 1e-5, 123456789, 1234567.891, false, null];
  assert.deepEqual(values.map(shortText), ['0.3', '1e-5', '123456789', '1234568', 'False', '']);
});
