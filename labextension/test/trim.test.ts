import assert from 'node:assert/strict';
import { test } from 'node:test';

import { type IShown, KEPT_OUTPUTS, KEPT_TEXT, trimmed } from '../src/card/trim';

function stream(text: string): IShown {
  return { output: { output_type: 'stream', name: 'stdout', text } };
}

function figure(display: string): IShown {
  return { output: { output_type: 'display_data', data: {}, metadata: {} }, display };
}

test('nothing goes until there is twice as much as is kept', () => {
  assert.equal(trimmed([stream('x'.repeat(2 * KEPT_TEXT))]), null);
  assert.equal(trimmed(Array(2 * KEPT_OUTPUTS).fill(figure('a'))), null);
});

test('the oldest text goes, and the figures among it stay', () => {
  const all = [stream('old'), figure('a'), stream('x'.repeat(2 * KEPT_TEXT)), stream('new')];
  const end = `[…]${'x'.repeat(KEPT_TEXT - 'new'.length)}`;
  assert.deepEqual(trimmed(all), [figure('a'), stream(end), stream('new')]);
});

test('of many outputs the newest stay', () => {
  const all = Array.from({ length: 2 * KEPT_OUTPUTS + 1 }, (_, n) => figure(`${n}`));
  assert.deepEqual(trimmed(all), all.slice(-KEPT_OUTPUTS));
});
