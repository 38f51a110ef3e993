// Names and errors in words.

import { showErrorMessage } from '@jupyterlab/apputils';

import { IJob } from './api';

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
