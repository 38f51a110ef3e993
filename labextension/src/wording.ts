// States, durations and errors in words.

import { showErrorMessage } from '@jupyterlab/apputils';

import { IJob } from './api';
import { trans } from './translation';

export function stateNames(): Record<string, string> {
  return {
    pending: trans.__('Pending'),
    running: trans.__('Running'),
    completed: trans.__('Completed'),
    failed: trans.__('Failed'),
    cancelled: trans.__('Cancelled'),
    timeout: trans.__('Timed out'),
    out_of_memory: trans.__('Out of memory'),
    node_failure: trans.__('Node failure'),
    preempted: trans.__('Preempted'),
    unknown: trans.__('Unknown')
  };
}

export function stateName(job: Pick<IJob, 'state'> & { never?: boolean }): string {
  return job.never ? trans.__('Can never start') : (stateNames()[job.state] ?? job.state);
}

/** What the style sheet colours by. */
export function toneOf(job: Pick<IJob, 'state'> & { never?: boolean }): string {
  const plain = ['pending', 'running', 'completed', 'cancelled', 'unknown'].includes(job.state);
  return plain && !job.never ? job.state : 'failed';
}

/** The two largest units, as in `1h 5m`, which is also how `--time` takes it. */
export function duration(seconds: number): string {
  const whole = Math.floor(seconds);
  const counts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(
    Math.floor
  );
  const parts = counts.map((count, n) => (count ? `${count}${'dhms'[n]}` : ''));
  const first = parts.findIndex(Boolean);
  return first < 0
    ? '0s'
    : parts
        .slice(first, first + 2)
        .join(' ')
        .trim();
}

export function shortName(job: IJob): string {
  return job.name.length > 40 ? `${job.name.slice(0, 39)}…` : job.name;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Shows a failure of `work` in a dialog, which the caller does not wait for. */
export async function reporting<T>(title: string, work: () => Promise<T>): Promise<T | undefined> {
  try {
    return await work();
  } catch (error) {
    void showErrorMessage(title, messageOf(error));
    return undefined;
  }
}
