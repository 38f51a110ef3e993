import assert from 'node:assert/strict';
import { test } from 'node:test';

import { checksum, isEdited } from '../src/card/edits';

test('a checksum is the CRC-32 of the lines that hold something', () => {
  assert.equal(checksum('123456789'), 0xcbf43926);
  assert.equal(checksum('\na = "é" \t\r\n\r\n  b\n'), checksum('a = "é"\n  b'));
  assert.notEqual(checksum('a\n  b'), checksum('a\nb'));
});

test('an edit of the code or of its line counts', () => {
  const sums = { cell: checksum('%%submit -G1\nx = 1'), code: checksum('x = 1') };
  assert.ok(!isEdited('%%submit -G1\nx = 1\n', sums));
  assert.ok(isEdited('%%submit -G2\nx = 1', sums));
  assert.ok(isEdited('%%submit -G1\nx = 2', sums));
  assert.ok(isEdited('x = 1', sums));
});

test("with no checksum of the cell, only a submitting cell's code is compared", () => {
  const sums = { cell: null, code: checksum('x = 1') };
  assert.ok(!isEdited('%%submit -G2\nx = 1', sums));
  assert.ok(isEdited('%%submit\nx = 2', sums));
  assert.ok(!isEdited('%jobs rerun run', sums));
});
