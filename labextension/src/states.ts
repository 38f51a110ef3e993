// A job's states. tests/shared_rules.json holds their names and colours to views/wording.py's.

import type { TranslationBundle } from '@jupyterlab/translation';

export interface IHasState {
  state: string;
  /** It is pending, and can never start. */
  never?: boolean;
}

/** A search's trial that was stopped early. Only a table tells it from a completed one. */
const PRUNED = 'pruned';

type Translator = Pick<TranslationBundle, '__'>;

export function stateNames(trans: Translator): Record<string, string> {
  return {
    pending: trans.__('Pending'),
    running: trans.__('Running'),
    completed: trans.__('Completed'),
    failed: trans.__('Failed'),
    cancelled: trans.__('Cancelled'),
    timeout: trans.__('Timeout'),
    out_of_memory: trans.__('Out of memory'),
    node_failure: trans.__('Node failure'),
    preempted: trans.__('Preempted'),
    unknown: trans.__('Unknown')
  };
}

export function stateName(job: IHasState, trans: Translator): string {
  if (job.state === PRUNED) {
    return trans.__('Pruned');
  }
  return job.never ? trans.__('Can never start') : (stateNames(trans)[job.state] ?? job.state);
}

/** What the style sheet colours by. */
export function toneOf(job: IHasState): string {
  if (job.state === PRUNED) {
    return 'cancelled';
  }
  const plain = ['pending', 'running', 'completed', 'cancelled', 'unknown'].includes(job.state);
  return plain && !job.never ? job.state : 'failed';
}

/** False for one that is damaged, which may be a passing fault of the file system. */
export function isOver(job: IHasState): boolean {
  return !['pending', 'running', 'unknown'].includes(job.state);
}
