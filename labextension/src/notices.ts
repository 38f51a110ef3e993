// Notifications: a job has ended, a live job has lost its card, or this Lab's time runs out.

import { Notification } from '@jupyterlab/apputils';

import { IJob } from './api';
import { CommandIDs } from './commands';
import { IServices } from './services';
import { isOver, stateName, toneOf } from './states';
import { trans } from './translation';
import { formatDuration } from './views';
import { reporting, shortName } from './wording';

const SHOWN_MS = 8000;
const MAX_AT_ONCE = 3;

function showAction({ app }: IServices, job?: IJob): Notification.IAction {
  const args = job ? { job: job.id } : {};
  return {
    label: trans.__('Show'),
    callback: () => void app.commands.execute(CommandIDs.showJobs, args)
  };
}

export function notifyOfEnds(services: IServices): void {
  services.store.ended.connect((_, jobs) => {
    if (services.settings?.composite.notifyWhenEnded === false) {
      return;
    }
    if (jobs.length > MAX_AT_ONCE) {
      const completed = jobs.filter(job => job.state === 'completed').length;
      Notification.info(
        trans.__('%1 jobs have ended, %2 of them completed.', jobs.length, completed),
        {
          autoClose: SHOWN_MS,
          actions: [showAction(services)]
        }
      );
      return;
    }
    for (const job of jobs) {
      const types: Record<string, Notification.TypeOptions> = {
        completed: 'success',
        failed: 'error'
      };
      Notification.emit(
        trans.__('%1: job "%2"', stateName(job, trans), shortName(job)),
        types[toneOf(job)] ?? 'info',
        {
          autoClose: SHOWN_MS,
          actions: [showAction(services, job)]
        }
      );
    }
  });
}

/** Running a cell again, or clearing it, removes the card but not the job, which may hold GPUs. */
export function warnOfHiddenJobs(services: IServices, ids: string[]): void {
  const { store, actions } = services;
  const jobs = ids
    .map(id => store.get(id))
    .filter((job): job is IJob => !!job && !isOver(job) && !actions.cardsOf(job.id).length);
  if (!jobs.length) {
    return;
  }
  const [first] = jobs;
  const cancel = {
    label: trans.__('Cancel Job'),
    callback: () => void reporting(trans.__('Cancel'), () => actions.cancel(first))
  };
  const notice = Notification.warning(
    jobs.length > 1
      ? trans.__('%1 jobs go on, though their cards are gone.', jobs.length)
      : trans.__('Job "%1" (%2) goes on, though its card is gone.', shortName(first), first.id),
    {
      autoClose: false,
      actions: jobs.length > 1 ? [showAction(services)] : [cancel, showAction(services, first)]
    }
  );
  const withdraw = () => {
    if (jobs.map(job => store.get(job.id)).every(job => !job || isOver(job))) {
      Notification.dismiss(notice);
      store.changed.disconnect(withdraw);
    }
  };
  store.changed.connect(withdraw);
}

export function warningSeconds({ settings }: IServices): number {
  return 60 * ((settings?.composite.warningMinutes as number | undefined) ?? 10);
}

/** By the page's own clock, since a hidden page asks the server nothing. */
export function warnBeforeTheEnd(services: IServices): void {
  const { store } = services;
  let end = Infinity;
  let notice = '';
  const check = () => {
    const left = (end - Date.now()) / 1000;
    const isNear = warningSeconds(services) > 0 && left <= warningSeconds(services);
    if (isNear && !notice) {
      const time = new Date(end).toLocaleTimeString(undefined, { timeStyle: 'short' });
      notice = Notification.warning(
        trans.__(
          'This JupyterLab stops at %1, in %2. Save your work. Jobs in the Slurm queue go on.',
          time,
          formatDuration(Math.max(left, 0))
        ),
        { autoClose: false }
      );
    } else if (notice && left > warningSeconds(services) + 60) {
      Notification.dismiss(notice); // its time was extended
      notice = '';
    }
  };
  store.changed.connect(() => {
    if (!store.problem) {
      end = Date.now() + 1000 * (store.session?.seconds_left ?? Infinity);
      check();
    }
  });
  setInterval(check, 10_000);
}
