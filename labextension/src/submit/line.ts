// Edits the options of a `%%submit` line, and keeps all that it does not understand as written.

const LINE = /^(\s*)%%submit(?![\w.])[ \t]*([^\n]*)(\n?)/;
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
  x: 'exclude'
};
/** These say where a cell runs, and so carry over to the next. The others belong to one cell. */
const RESOURCES = [
  ...Object.values(SHORT),
  'gpus-per-node',
  'gpus-per-task',
  'gres',
  'shards',
  'ntasks-per-node',
  'cpus-per-gpu',
  'mem',
  'mem-per-cpu',
  'mem-per-gpu',
  'exclusive',
  'comment',
  'wckey',
  'profile',
  'reservation',
  'backend'
];

export interface ISubmitLine {
  options: string;
  /** Where the line begins in the cell, and where the body does. */
  start: number;
  end: number;
}

export function submitLine(source: string): ISubmitLine | null {
  const match = LINE.exec(source);
  return match && { options: match[2].trim(), start: match[1].length, end: match[0].length };
}

/** Makes one word of a name, in which nothing is expanded. */
export function quoted(text: string): string {
  const plain = text.replace(/[\r\n]/g, ' ');
  return /^\w[\w.:+-]*$/.test(plain) ? plain : `'${plain.replaceAll("'", `'"'"'`)}'`;
}

function wordsOf(line: string): string[] {
  const words = [''];
  let depth = 0;
  for (const { 0: piece, index } of line.matchAll(
    /\\.|'[^']*'|"(?:\\.|[^"\\])*"|[“‘][^”’]*[”’]|./gs
  )) {
    if (piece === '#' && !words[words.length - 1]) {
      return [...words.filter(Boolean), line.slice(index)];
    }
    depth = Math.max(depth + Number(/^[([{]$/.test(piece)) - Number(/^[)\]}]$/.test(piece)), 0);
    if (/^\s$/.test(piece) && !depth) {
      words.push('');
    } else {
      words[words.length - 1] += piece;
    }
  }
  return words.filter(Boolean);
}

interface IOption {
  /** The long name, or `#` for a comment. */
  name: string;
  value: string;
  text: string;
}

function optionsOf(line: string): IOption[] {
  const options: IOption[] = [];
  for (const word of wordsOf(line.replace(/(^|\s)#SBATCH(?=\s)/g, '$1'))) {
    const last = options[options.length - 1];
    const flag = /^(?:--|[–—])([a-z][\w-]*)=?(.*)|^-([a-z])=?(.*)|^#/is.exec(word);
    if (last && (!flag || (last.name === 'sbatch' && !last.value))) {
      last.value = `${last.value} ${word}`.trim();
      last.text += ` ${word}`;
    } else {
      const name =
        flag?.[1]?.toLowerCase().replaceAll('_', '-') ?? SHORT[flag?.[3] ?? ''] ?? word[0];
      options.push({ name, value: flag?.[2] ?? flag?.[4] ?? '', text: word });
    }
  }
  return options;
}

function joined(options: { text: string }[]): string {
  return options.map(option => option.text).join(' ');
}

/** Each option's value as written, by its long name. */
export function valuesOf(line: string): Record<string, string> {
  return Object.fromEntries(optionsOf(line).map(({ name, value }) => [name, value]));
}

/** An empty value takes the option away. */
export function withValues(line: string, values: Record<string, string>): string {
  let options = optionsOf(line);
  for (const [name, value] of Object.entries(values)) {
    const at = options.findIndex(option => option.name === name || option.name === '#');
    options = options.filter(option => option.name !== name);
    if (value.trim()) {
      options.splice(at < 0 ? options.length : at, 0, {
        name,
        value,
        text: `--${name} ${value.trim()}`
      });
    }
  }
  return joined(options);
}

/** The edits that take away sbatch's other ways of asking for what these values ask for. */
export function displacedBy(line: string, values: Record<string, string>): Record<string, string> {
  const edits: Record<string, string> = {};
  if ('gpus' in values) {
    const resources = (valuesOf(line).gres ?? '').split(',');
    const gres = resources.filter(each => !/^(gpu|shard)(:|$)/i.test(each)).join(',');
    Object.assign(edits, { gres, 'gpus-per-node': '', 'gpus-per-task': '', shards: '' });
  }
  if (values.mem) {
    Object.assign(edits, { 'mem-per-cpu': '', 'mem-per-gpu': '' });
  }
  if (values['cpus-per-task']) {
    edits['cpus-per-gpu'] = '';
  }
  return edits;
}

export function withProfile(line: string, profile: string): string {
  const others = optionsOf(line).filter(option => !RESOURCES.includes(option.name));
  return joined([{ text: `--profile ${quoted(profile)}` }, ...others]);
}

/** Null if one of them names a variable, which another notebook would not have. */
export function resourcesOf(line: string): string | null {
  const resources = joined(optionsOf(line).filter(option => RESOURCES.includes(option.name)));
  return /[${]/.test(resources.replace(/'[^']*'/g, '')) ? null : resources;
}
