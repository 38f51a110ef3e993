// Held allocations among the jobs that the page knows, and what is said of them.

import { NotebookPanel } from '@jupyterlab/notebook';

import { IJob, isActive } from './api';
import { JobStore } from './store';
import { trans } from './translation';
import { formatDuration } from './views';
import { shortName } from './wording';

/** Newest first. */
export function heldAllocations(store: JobStore): IJob[] {
  return store.jobs.filter(job => job.kind === 'allocation' && isActive(job));
}

export function allocationsOf(store: JobStore, { context, sessionContext }: NotebookPanel): IJob[] {
  const kernel = sessionContext.session?.kernel?.id;
  return heldAllocations(store).filter(
    ({ holder }) => (kernel && holder?.kernel === kernel) || holder?.notebook === context.localPath
  );
}

export function hasLiveWorkers(store: JobStore, panel: NotebookPanel): boolean {
  return allocationsOf(store, panel).some(workersText);
}

/** The user's own, which run or wait there. */
export function jobsInside(store: JobStore, { id, kind }: IJob): IJob[] {
  return kind === 'allocation'
    ? store.jobs.filter(job => job.allocation === id && job.kind !== 'live' && isActive(job))
    : [];
}

/** Null if it has not started, or has no limit. */
export function secondsLeft({ limit, seconds }: IJob): number | null {
  return limit && seconds !== null ? Math.max(limit - seconds, 0) : null;
}

/** Without the seconds, which would only flicker, until the last minute. */
export function inMinutes(seconds: number): string {
  return formatDuration(seconds < 60 ? seconds : seconds - (seconds % 60));
}

/** Empty if none run. */
export function workersText({ workers }: IJob): string {
  const ranks = workers?.ranks ?? 0;
  switch (workers?.state) {
    case 'starting':
      return trans._n('%1 live worker starting', '%1 live workers starting', ranks);
    case 'busy':
      return trans._n('%1 live worker busy', '%1 live workers busy', ranks);
    case 'storing':
      return trans._n('%1 live worker storing', '%1 live workers storing', ranks);
    case 'idle':
      return trans._n('%1 live worker idle', '%1 live workers idle', ranks);
    default:
      return '';
  }
}

export function allocationText(job: IJob): string {
  if (job.state === 'pending') {
    return job.never ? trans.__('Allocation can never start') : trans.__('Allocation waiting');
  }
  const left = secondsLeft(job);
  const held =
    left === null ? trans.__('Allocation held') : trans.__('Allocation: %1 left', inMinutes(left));
  return [held, workersText(job)].filter(Boolean).join(' · ');
}

/** What a release would stop. */
export function releaseText(job: IJob, inside: IJob[]): string {
  const named = (jobs: IJob[]) => jobs.map(each => `"${shortName(each)}" (${each.id})`).join(', ');
  const waiting = inside.filter(each => each.state === 'pending');
  const running = inside.filter(each => each.state !== 'pending');
  const sentences = [
    running.length > 0 &&
      trans.__('%1 will be interrupted. A cell keeps its work so far.', named(running)),
    waiting.length > 0 && trans.__('%1 will not start.', named(waiting)),
    workersText(job) &&
      trans.__('The live workers will store their variables, so that these can still be pulled.')
  ];
  return sentences.filter(Boolean).join(' ') || trans.__('Nothing runs in %1.', job.id);
}
