// How much of a job's output a card keeps, so that a flood cannot slow the page.

import type { IOutput } from '@jupyterlab/nbformat';

export const KEPT_TEXT = 50_000;
export const KEPT_OUTPUTS = 100;

export interface IShown {
  output: IOutput;
  /** The id by which a later output can replace it. */
  display?: string;
}

function textOf({ output }: IShown): string {
  return output.output_type === 'stream' ? String(output.text) : '';
}

/**
 * The newest outputs, or null if all can stay. Trimming redraws everything, so it waits until
 * there is twice as much as it keeps.
 */
export function trimmed(all: IShown[]): IShown[] | null {
  const size = all.reduce((sum, each) => sum + textOf(each).length, 0);
  if (size <= 2 * KEPT_TEXT && all.length <= 2 * KEPT_OUTPUTS) {
    return null;
  }
  const kept: IShown[] = [];
  let excess = size - KEPT_TEXT;
  all.forEach((each, n) => {
    const text = textOf(each);
    if (n >= all.length - KEPT_OUTPUTS) {
      if (!text || excess <= 0) {
        kept.push(each);
      } else if (excess < text.length) {
        kept.push({ ...each, output: { ...each.output, text: `[…]${text.slice(excess)}` } });
      }
    }
    excess -= text.length;
  });
  return kept;
}
