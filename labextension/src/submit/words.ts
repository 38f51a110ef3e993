// Splits an option line where the kernel's jobs/options/tokenizer.py does, but keeps each word as
// it was written. tests/shared_rules.json holds the two to the same answers.

const QUOTES: Record<string, string> = { "'": "'", '"': '"', '“': '”', '‘': '’' };
const DIRECTIVE = '#SBATCH';

export interface IWord {
  text: string;
  /** Whether the kernel would put a variable or an expression into it. */
  expands: boolean;
}

/** A comment is one word, to the end of the line. So is a quote that is never closed. */
export function wordsOf(line: string): IWord[] {
  const words: IWord[] = [];
  let at = 0;
  while (at < line.length) {
    if (/\s/.test(line[at])) {
      at += 1;
    } else if (line.startsWith(DIRECTIVE, at)) {
      at += DIRECTIVE.length; // pasted from a batch file
    } else if (line[at] === '#') {
      return [...words, { text: line.slice(at), expands: false }];
    } else {
      const isSweep =
        ['--sweep', '--search'].includes(words.at(-1)?.text ?? '') ||
        /^--(sweep|search)=/.test(line.slice(at));
      const word = wordAt(line, at, isSweep);
      words.push(word);
      at += word.text.length;
    }
  }
  return words;
}

/** A sweep's values are Python, so there any brackets, and a comma with a space, hold together. */
function wordAt(line: string, start: number, isSweep: boolean): IWord {
  let at = start;
  let closing = '';
  let expands = false;
  while (at < line.length && (closing || !/\s/.test(line[at]))) {
    const char = line[at];
    const ahead = line.slice(at, at + 3);
    const mayExpand = closing !== "'" && closing !== '’';
    let end = at + 1;
    if (char === closing) {
      closing = '';
    } else if (!closing && char in QUOTES) {
      closing = QUOTES[char];
    } else if (closing !== "'" && /^\\[\\"'${ ]/.test(ahead)) {
      end += 1;
    } else if (isSweep) {
      if (!closing && '([{'.includes(char)) {
        end = afterBrackets(line, at);
      } else if (/^, (?!-)/.test(ahead)) {
        end += 1;
      }
    } else if (mayExpand && /^(\$\$|\{\{|\}\})/.test(ahead)) {
      end += 1;
    } else if (mayExpand && /^\$[\p{L}_]/u.test(ahead)) {
      expands = true;
    } else if (mayExpand && char === '{') {
      expands = true;
      end = afterBrackets(line, at);
    }
    at = end;
  }
  return { text: line.slice(start, at), expands };
}

function afterBrackets(line: string, start: number): number {
  let depth = 0;
  for (const { 0: piece, index } of line.slice(start).matchAll(/'[^']*'|"[^"]*"|[[\](){}]/g)) {
    if ('([{'.includes(piece)) {
      depth += 1;
    } else if (')]}'.includes(piece)) {
      depth -= 1;
    }
    if (depth === 0) {
      return start + index + piece.length;
    }
  }
  return line.length;
}

/** Makes one word of a name, in which nothing is expanded. */
export function quoted(text: string): string {
  const plain = text.replace(/[\r\n]/g, ' ');
  return /^\w[\w.:+-]*$/.test(plain) ? plain : `'${plain.replaceAll("'", `'"'"'`)}'`;
}
