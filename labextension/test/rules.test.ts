// The rules that Python has too. tests/unit/test_shared_rules.py reads the same table.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import rules from '../../tests/shared_rules.json' with { type: 'json' };
import { isOver, stateName, stateNames, toneOf } from '../src/states';
import { doubtfulMemory, PATTERNS, resourcesOf, valuesOf, withValues } from '../src/submit/line';
import { quoted, wordsOf } from '../src/submit/words';
import { formatDuration, formatSize } from '../src/views';

const english = { __: (text: string) => text };

test('a line splits into the same words', () => {
  for (const { line, written } of rules.words) {
    const words = wordsOf(line).map(word => word.text);
    assert.deepEqual(words, written);
  }
});

test('a word expands where the kernel expands it', () => {
  for (const [word, expands] of Object.entries(rules.expands)) {
    assert.deepEqual(wordsOf(word), [{ text: word, expands }]);
  }
});

test('a name is quoted so that the kernel reads it back', () => {
  for (const [name, word] of Object.entries(rules.quoted)) {
    assert.equal(quoted(name), word);
  }
});

test('every spelling of an option is known', () => {
  for (const { line, values } of rules.spellings) {
    assert.deepEqual(valuesOf(line), values, line);
  }
});

test('every option is known, and only resources carry over', () => {
  const { resources, others } = rules.options;
  for (const name of [...resources, ...others]) {
    assert.deepEqual(valuesOf(`-${name}`), { [name]: '' });
    assert.equal(Boolean(resourcesOf(`--${name}=1`)), resources.includes(name), name);
  }
});

test('an edit takes the place of the other ways to ask for the same', () => {
  for (const { line, set, edited } of rules.edits) {
    assert.equal(withValues(line, Object.fromEntries(set)), edited);
  }
});

test("the dialog's fields pass what the kernel does, and catch slips", () => {
  for (const kind of ['count', 'size', 'time'] as const) {
    const pattern = new RegExp(`^(?:${PATTERNS[kind]})$`, 'v'); // as a browser compiles it
    rules.fields[kind].good.forEach(text => assert.match(text, pattern));
    rules.fields[kind].bad.forEach(text => assert.doesNotMatch(text, pattern));
  }
});

test('the same amounts of memory get a remark', () => {
  for (const [text, isDoubtful] of Object.entries(rules.doubtful_memory)) {
    assert.equal(doubtfulMemory(`-G 1 --mem ${text}`), isDoubtful ? text : undefined);
  }
});

test('durations and sizes have the same words', () => {
  for (const [seconds, words] of rules.durations) {
    assert.equal(formatDuration(Number(seconds)), words);
  }
  for (const [bytes, words] of rules.sizes) {
    assert.equal(formatSize(Number(bytes)), words);
  }
});

test('states have the same names, colours and ends', () => {
  assert.deepEqual(Object.keys(stateNames(english)), [...new Set(rules.states.map(s => s.state))]);
  for (const job of rules.states) {
    const found = [stateName(job, english), toneOf(job), isOver(job)];
    assert.deepEqual(found, [job.name, job.tone, job.final]);
  }
});
