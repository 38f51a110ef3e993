import assert from 'node:assert/strict';
import { test } from 'node:test';

import { resourcesOf, submitLine, withProfile, withValues } from '../src/submit/line';

test('the line is found only at the top of a cell', () => {
  assert.deepEqual(submitLine('\n%%submit  -G 1 \nx = 1'), { options: '-G 1', start: 1, end: 17 });
  assert.deepEqual(submitLine('%%submit'), { options: '', start: 0, end: 8 });
  for (const source of ['x = 1\n%%submit', '%%submitter', '%submit a.py', '']) {
    assert.equal(submitLine(source), null);
  }
});

test('an edit keeps the rest as it was written', () => {
  const line = "-G1 --as run -J 'a --time b' --wait # mine";
  assert.equal(withValues(line, {}), line);
  assert.equal(
    withValues(line, { gpus: ' 2 ', time: '1h' }),
    "--gpus 2 --as run -J 'a --time b' --wait --time 1h # mine"
  );
  assert.equal(withValues(line, { gpus: '' }), "--as run -J 'a --time b' --wait # mine");
});

test('a line that the kernel would refuse loses nothing', () => {
  for (const line of ["-J 'open --gpus 1", '--mem {size', '--gpus', '$flags --wait']) {
    assert.equal(withValues(line, {}), line);
  }
});

test('a profile takes the place of the resources', () => {
  const line = '--gres gpu:2 -J a --profile old -t 1h 30m # note';
  assert.equal(withProfile(line, 'very big'), "--profile 'very big' -J a # note");
});

test('resources carry over, unless they name a variable or come with a template', () => {
  assert.equal(resourcesOf('-G 2 -J $name --wait --mem 4 GB # -t 1h'), '-G 2 --mem 4 GB');
  assert.equal(resourcesOf("-J 'a --template b' -p '$x'"), "-p '$x'");
  assert.equal(resourcesOf('$flags -G 2'), '-G 2');
  assert.equal(resourcesOf('--wait'), '');
  for (const line of ['-G $n', '--mem {n * 2}G', '-G 1 --Template=cuda', '-h', '--help']) {
    assert.equal(resourcesOf(line), null, line);
  }
});
