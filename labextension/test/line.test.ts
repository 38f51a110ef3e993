import assert from 'node:assert/strict';
import { test } from 'node:test';

import {
  asksFor,
  placeOf,
  resourcesOf,
  submitLine,
  withLine,
  withPlace,
  withProfile,
  withValues,
  withWait
} from '../src/submit/line';

test('the line is found only at the top of a cell', () => {
  assert.deepEqual(submitLine('\n%%submit  -G 1 \nx = 1'), { options: '-G 1', start: 1, end: 17 });
  assert.deepEqual(submitLine('%%submit'), { options: '', start: 0, end: 8 });
  for (const source of ['x = 1\n%%submit', '%%submitter', '%submit a.py', '']) {
    assert.equal(submitLine(source), null);
  }
});

test('a live cell names no resources, and a job is not live', () => {
  assert.equal(withPlace('-G 1 --wait --queue -i a # mine', 'live'), '-i a --live # mine');
  assert.equal(withPlace('--live -i a', 'queue'), '-i a --queue');
  assert.equal(withPlace('--QUEUE -G1', ''), '-G1');
  assert.equal(withWait('--live', true), '--wait');
  assert.equal(withProfile('--live', 'big'), '--profile big');
  assert.deepEqual(['-live', '--queue -G 1', '-J live'].map(placeOf), ['live', 'queue', '']);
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

test('resources carry over, unless there are none, they name a variable or come with a template', () => {
  assert.equal(resourcesOf('-G 2 -J $name --wait --mem 4 GB # -t 1h'), '-G 2 --mem 4 GB');
  assert.equal(resourcesOf("-J 'a --template b' -p '$x'"), "-p '$x'");
  assert.equal(resourcesOf('$flags -G 2'), '-G 2');
  for (const line of [
    '',
    '--wait',
    '--as run --sweep a=1,2',
    '-G $n',
    '--mem {n * 2}G',
    '-G 1 --Template=cuda',
    '-h',
    '--help'
  ]) {
    assert.equal(resourcesOf(line), null, line);
  }
});

test('a line under a comment is moved above it, and not written again', () => {
  const source = '# train\n\n  # more\n%%submit -G 2\nx = 1';
  assert.equal(submitLine(source)?.options, '-G 2');
  assert.equal(withLine(source, '-G 2'), '%%submit -G 2\n# train\n\n  # more\nx = 1');
  assert.equal(withLine(source, null), '# train\n\n  # more\nx = 1');
  assert.equal(withLine('# %%submit -G 2\nx = 1', ''), '%%submit\n# %%submit -G 2\nx = 1');
  assert.equal(withLine('\n%%submit  -G 2 \nx', '-G 2'), '\n%%submit  -G 2 \nx');
  assert.equal(withLine('x = 1', null), 'x = 1');
});

test('--wait is added once, before a comment or the arguments of a template', () => {
  assert.equal(withWait('', true), '--wait');
  assert.equal(withWait('-G 1 # --wait', true), '-G 1 --wait # --wait');
  assert.equal(withWait('--template mpi solver -t 5', true), '--template mpi --wait solver -t 5');
  assert.equal(withWait('--WAIT  -G 1', true), '--WAIT  -G 1');
  assert.equal(withWait("-G 1 -wait -J '--wait'", false), "-G 1 -J '--wait'");
});

test("a profile's GPUs and memory are known in any spelling", () => {
  for (const line of ['-G 2', '--gres gpu:2,nvme:1', '--shards 1']) {
    assert.ok(asksFor(line, 'gpus'), line);
  }
  assert.ok(asksFor('--mem-per-cpu 2G', 'mem'));
  assert.ok(!asksFor('--gres nvme:1  -t 1h', 'gpus'));
});
