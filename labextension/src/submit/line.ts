// Edits the options of a `%%submit` line, and keeps all that it does not understand as written.
// The kernel's jobs/options/ is the judge. tests/shared_rules.json holds this file to its rules.

import { type IWord, quoted, wordsOf } from './words';

const LINE = /^((?:[^\S\n]*(?:#[^\n]*)?\n)*[^\S\n]*)%%submit(?![\w.])[ \t]*([^\n]*)(\n?)/;
const SHORT: Record<string, string> = {
  G: 'gpus',
  N: 'nodes',
  c: 'cpus-per-task',
  t: 'time',
  p: 'partition',
  A: 'account',
  q: 'qos',
  n: 'ntasks',
  C: 'constraint',
  M: 'clusters',
  w: 'nodelist',
  x: 'exclude',
  s: 'oversubscribe',
  J: 'job-name',
  i: 'inputs',
  o: 'outputs',
  h: 'help'
};
const OTHER_NAMES = new Map([
  ['cluster', 'clusters'],
  ['ntasks-per-node', 'nproc-per-node'],
  ['tasks-per-node', 'nproc-per-node']
]);
/** These say where a cell runs, and so carry over to the next. */
const RESOURCES = `
  gpus gpus-per-node gpus-per-task gres tres-per-task shards nodes nproc-per-node ntasks
  ntasks-per-gpu cpus-per-task cpus-per-gpu mem mem-per-cpu mem-per-gpu time partition account qos
  reservation constraint clusters nodelist exclude exclusive oversubscribe comment wckey profile
  backend ssh files`.match(/\S+/g) as string[];
/** These belong to one cell. They are listed so that `-pip` is not read as `-p ip`. */
const FOR_ONE_CELL = `
  job-name mail-user sbatch wait live queue as dry-run inputs outputs sweep max-parallel after
  requeue stop-idle notify image pip module env tensorboard template set
  search trials minimize maximize tag replace-files help`.match(/\S+/g) as string[];
const MEMORY = ['mem', 'mem-per-cpu', 'mem-per-gpu'];
const WITHOUT_VALUE = 'wait live queue files dry-run exclusive oversubscribe help'.split(' ');
/** The name of what follows the options: a comment, or a template's arguments. */
const REST = '#';

const OR_VARIABLE = '|.*[$\\{\'"].*';
/** For the `pattern` of a form's field. They catch slips only, and pass all that the kernel does. */
export const PATTERNS = {
  count: `0*[1-9]\\d*(-\\d+)?${OR_VARIABLE}`,
  size: `[\\d.]+ *([kKmMgGtT][iI]?[bB]?)?${OR_VARIABLE}`,
  time: `[\\d.][a-zA-Z\\d:. ]*|\\d+-[\\d:]+|[uU]nlimited|UNLIMITED|[iI]nfinite|INFINITE${OR_VARIABLE}`
};

export interface ISubmitLine {
  options: string;
  /** Where the line begins in the cell, and where the body does. */
  start: number;
  end: number;
}

/** Blank lines and comments may come before it. */
export function submitLine(source: string): ISubmitLine | null {
  const match = LINE.exec(source);
  return match && { options: match[2].trim(), start: match[1].length, end: match[0].length };
}

/**
 * The cell with these options on its line, or for null without the line. IPython takes no magic
 * under a comment, so the line goes above any.
 */
export function withLine(source: string, options: string | null): string {
  const line = submitLine(source);
  const [above, body] = [source.slice(0, line?.start ?? 0), source.slice(line?.end)];
  if (options === null) {
    return above + body;
  }
  const written = `${`%%submit ${options}`.trim()}\n`;
  if (above.trim()) {
    return written + above + body;
  }
  return options === line?.options ? source : above + written + body;
}

/** An option with its value. `text` is the two of them, as they were written. */
interface IOption extends IWord {
  name: string;
  value: string;
}

/** An option's long name, and its value if that is in the same word. Null for any other word. */
function flagIn(word: string): { name: string; value: string } | null {
  // Word processors turn two hyphens into a dash.
  const match = /^(-+|[–—](?=[a-z]{3}))([A-Za-z][^=]*)=?(.*)$/s.exec(word);
  if (!match) {
    return null;
  }
  const [, dashes, spelling, value] = match;
  const long = spelling.toLowerCase().replaceAll('_', '-');
  const name = OTHER_NAMES.get(long) ?? long;
  if (dashes !== '-' || RESOURCES.includes(name) || FOR_ONE_CELL.includes(name)) {
    return { name, value };
  }
  return { name: SHORT[word[1]] ?? word.slice(0, 2), value: word.slice(2).replace(/^=/, '') };
}

/** Whether a word is part of this option's value, as in `--mem 4 GB` or `-o a, b`. */
function belongsTo({ name, value }: IOption, word: string): boolean {
  if (word.startsWith('#') || WITHOUT_VALUE.includes(name)) {
    return false;
  }
  if (!value) {
    return name === 'sbatch' || (word !== '--' && !flagIn(word));
  }
  if (name === 'notify') {
    return /^[A-Za-z0-9]+:\/\//.test(word);
  }
  if (name === 'time' || name === 'stop-idle') {
    return /^\d*(d(ays?)?|h(ours?|rs?)?|m(in(ute)?s?)?|s(ec(ond)?s?)?)$/i.test(word);
  }
  if (MEMORY.includes(name) || name === 'tmp') {
    return /^[kmgt](i?b)?$/i.test(word);
  }
  return ['inputs', 'outputs'].includes(name) && /^[\p{L}\d_,]+$/u.test(word);
}

function optionsOf(line: string): IOption[] {
  const options: IOption[] = [];
  for (const word of wordsOf(line)) {
    const last = options.at(-1);
    if (last && (last.name === REST || belongsTo(last, word.text))) {
      last.value = `${last.value} ${word.text}`.trim();
      last.text += ` ${word.text}`;
      last.expands ||= word.expands;
    } else {
      // `$flags` may stand for an option, so others can follow it.
      const other = { name: word.expands ? word.text : REST, value: '' };
      options.push({ ...word, ...(flagIn(word.text) ?? other) });
    }
  }
  return options;
}

function option(name: string, value: string): IOption {
  return { name, value, text: `--${name} ${value}`, expands: false };
}

function joined(options: IOption[]): string {
  return options.map(each => each.text).join(' ');
}

/** Each option's value as written, by its long name. */
export function valuesOf(line: string): Record<string, string> {
  const options = optionsOf(line).filter(each => each.name !== REST);
  return Object.fromEntries(options.map(({ name, value }) => [name, value]));
}

/** Sets these options, each in its old place. An empty value takes the option away. */
export function withValues(line: string, values: Record<string, string>): string {
  let options = withoutAlternatives(optionsOf(line), values);
  for (const [name, value] of Object.entries(values)) {
    const at = options.findIndex(each => each.name === name || each.name === REST);
    options = options.filter(each => each.name !== name);
    if (value.trim()) {
      options.splice(at < 0 ? options.length : at, 0, option(name, value.trim()));
    }
  }
  return joined(options);
}

/** Takes away the other ways of asking for what these values ask for. */
function withoutAlternatives(options: IOption[], values: Record<string, string>): IOption[] {
  const names: string[] = [];
  const entries: RegExp[] = []; // of a list such as `gpu:2,nvme:100`
  if ('gpus' in values) {
    names.push('gpus-per-node', 'gpus-per-task', 'shards');
    entries.push(/^(gres[/:])?(gpu|shard)([:=]|$)/i);
  }
  if (values.mem) {
    names.push('mem-per-cpu', 'mem-per-gpu');
  }
  if (values['cpus-per-task']) {
    names.push('cpus-per-gpu');
    entries.push(/^cpu[:=]/i);
  }
  return options.flatMap(each => {
    if (each.name !== 'gres' && each.name !== 'tres-per-task') {
      return names.includes(each.name) ? [] : [each];
    }
    const [, quote, list] = /^(['"]?)(.*)\1$/s.exec(each.value)!;
    const all = list.split(',');
    const kept = all.filter(entry => !entries.some(pattern => pattern.test(entry.trim())));
    if (kept.length === all.length) {
      return [each];
    }
    return kept.length ? [option(each.name, `${quote}${kept.join(',')}${quote}`)] : [];
  });
}

/** Adds an option that has no value, or takes it away. */
function withSwitch(line: string, name: string, isOn: boolean): string {
  const options = optionsOf(line);
  if (options.some(each => each.name === name) === isOn) {
    return line;
  }
  const others = options.filter(each => each.name !== name);
  if (isOn) {
    const at = others.findIndex(each => each.name === REST);
    others.splice(at < 0 ? others.length : at, 0, { ...option(name, ''), text: `--${name}` });
  }
  return joined(others);
}

/** A live cell is no job to wait for, so `--wait` takes the place of `--live`. */
export function withWait(line: string, wait: boolean): string {
  return withSwitch(wait ? withSwitch(line, 'live', false) : line, 'wait', wait);
}

/** Where a cell runs. With neither option, it goes into the notebook's allocation if it fits. */
export type Place = '' | 'live' | 'queue';

export function placeOf(line: string): Place {
  const values = valuesOf(line);
  return (['live', 'queue'] as const).find(name => name in values) ?? '';
}

/** Live workers have their allocation's resources and always block, so those options go. */
export function withPlace(line: string, place: Place): string {
  const fits = (each: IOption) => each.name !== 'wait' && !RESOURCES.includes(each.name);
  const kept = place === 'live' ? joined(optionsOf(line).filter(fits)) : line;
  return withSwitch(withSwitch(kept, 'live', place === 'live'), 'queue', place === 'queue');
}

/** Whether the line asks for what this option does, in any spelling. */
export function asksFor(line: string, name: string): boolean {
  return withValues(withValues(line, { [name]: '1' }), { [name]: '' }) !== withValues(line, {});
}

/** The line's own resources would win over the profile's, so they go. */
export function withProfile(line: string, profile: string): string {
  const others = optionsOf(line).filter(each => ![...RESOURCES, 'live'].includes(each.name));
  return joined([option('profile', quoted(profile)), ...others]);
}

export function namesResources(line: string): boolean {
  return optionsOf(line).some(each => RESOURCES.includes(each.name));
}

/** What carries over to the next cell, or null if this line should leave that as it is. */
export function resourcesOf(line: string): string | null {
  const options = optionsOf(line);
  const resources = options.filter(each => RESOURCES.includes(each.name));
  // A line that names none, such as `--wait`, has made no choice. A template brings its own
  // resources, and asking for help uses none.
  const isChoice =
    resources.length > 0 && !options.some(each => each.name === 'template' || each.name === 'help');
  // Another notebook would not have this one's variables.
  return isChoice && !resources.some(each => each.expands) ? joined(resources) : null;
}

/** An amount of memory that is a bare number under 1024, and so more often meant as GiB than MiB. */
export function doubtfulMemory(line: string): string | undefined {
  const values = valuesOf(line);
  return MEMORY.map(name => values[name]).find(
    text => /^[\d.]+$/.test(text ?? '') && Number(text) > 0 && Number(text) < 1024
  );
}
