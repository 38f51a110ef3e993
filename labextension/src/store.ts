// What the page knows of the user's jobs. One request keeps all of it up to date.

import { Poll } from '@lumino/polling';
import { Signal } from '@lumino/signaling';

import { IJob, IStatus, IView, IViewRequest, request } from './api';
import { isOver } from './states';
import { messageOf } from './wording';

// The server's limits. What does not fit goes in the next request.
const MAX_JOBS = 1000;
const MAX_VIEWS = 20;
const GATHER_MS = 100;

/** Something on the screen that shows more of a job than its state. */
export interface IViewer {
  /** Null if it needs nothing now. */
  viewRequest(): IViewRequest | null;
  showView(asked: IViewRequest, view: IView): void;
}

export class JobStore {
  readonly changed = new Signal<this, void>(this);
  readonly ended = new Signal<this, IJob[]>(this);
  readonly viewers = new Set<IViewer>();
  session: IStatus['session'] | null = null;
  /** Why the last request failed, if it did. */
  problem = '';
  /** The server's clock at the last answer. */
  time = 0;
  /** Grows when a job comes, goes or changes its state. */
  revision = 0;

  private _jobs = new Map<string, IJob | null>();
  private _wanted = new Set<string>();
  private _last: Pick<IStatus, 'newest' | 'total'> | null = null;
  private _asking = false;
  private _again = false;
  private _timer = 0;
  private _poll = new Poll({
    name: 'gpulab:status',
    auto: false,
    factory: () => this._ask(),
    standby: () => document.hidden
  });

  constructor() {
    document.addEventListener('visibilitychange', () => this.refresh());
  }

  /** Starts to follow, or changes how often. */
  follow(seconds: number): void {
    const interval = seconds * 1000;
    this._poll.frequency = { interval, backoff: true, max: Math.max(interval, 30_000) };
    void this._poll.start();
  }

  /** Undefined until the server has said, and null if it has no such job. */
  get(id: string): IJob | null | undefined {
    return this._jobs.get(id);
  }

  /** Newest first, without single tasks of sweeps. */
  get jobs(): IJob[] {
    return [...this._jobs.values()]
      .filter((job): job is IJob => job !== null && !job.id.includes('_'))
      .sort((a, b) => (a.id < b.id ? 1 : -1));
  }

  /** Whether what is shown of this job has to come from its saved card. */
  cannotFollow(id: string): boolean {
    const job = this.get(id);
    return job === null || (job === undefined && this.problem !== '');
  }

  watch(id: string): void {
    if (!this._jobs.has(id) && !this._wanted.has(id)) {
      this._wanted.add(id);
      this.refresh();
    }
  }

  /** Asks soon, once for all who call meanwhile. */
  refresh(): void {
    if (this._asking) {
      this._again = true;
    } else if (!this._timer) {
      this._timer = window.setTimeout(() => {
        this._timer = 0;
        // One that is under way began after the call, so it serves.
        if (!this._asking && !document.hidden) {
          void this._poll.refresh();
        }
      }, GATHER_MS);
    }
  }

  private async _ask(): Promise<void> {
    if (document.hidden) {
      return;
    }
    const live = [...this._jobs].filter(([, job]) => job && !isOver(job)).map(([id]) => id);
    const jobs = [...new Set([...this._wanted, ...live])].slice(0, MAX_JOBS);
    const viewing = [...this.viewers]
      .flatMap(viewer => {
        const asked = viewer.viewRequest();
        return asked ? [{ viewer, asked }] : [];
      })
      .slice(0, MAX_VIEWS);
    const body = { jobs, views: viewing.map(each => each.asked), after: this._last?.newest };
    this._asking = true;
    try {
      const status = await request<IStatus>('status', 'POST', body);
      this._take(status);
      viewing.forEach(({ viewer, asked }, n) => {
        if (this.viewers.delete(viewer)) {
          this.viewers.add(viewer); // to the back, so that all get a turn
          viewer.showView(asked, status.views[n]);
        }
      });
    } catch (error) {
      this.problem = messageOf(error);
      throw error; // the poll backs off
    } finally {
      this._asking = false;
      this.changed.emit();
      if (this._again) {
        this._again = false;
        this.refresh();
      }
    }
  }

  private _take(status: IStatus): void {
    const ended: IJob[] = [];
    let added = 0;
    for (const [id, job] of Object.entries(status.jobs)) {
      const before = this._jobs.get(id);
      const isWhole = !id.includes('_');
      const isNew = !!job && isWhole && this._last !== null && id > this._last.newest;
      added += Number(isNew);
      if (job && isWhole && isOver(job) && (before ? !isOver(before) : isNew)) {
        ended.push(job);
      }
      if (isNew || (before && before.state !== job?.state)) {
        this.revision++;
      }
      this._jobs.set(id, job);
      this._wanted.delete(id);
    }
    if (this._last && status.total !== this._last.total + added) {
      // Some were deleted or put back, which is all that can happen to one that has ended.
      this._jobs.forEach((_, id) => this._wanted.add(id));
      this._again = true;
      this.revision++;
    }
    this._last = { newest: status.newest, total: status.total };
    this.session = status.session;
    this.time = status.time;
    this.problem = '';
    if (ended.length) {
      this.ended.emit(ended);
    }
  }
}
