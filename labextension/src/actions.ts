// What can be done with a job, from its card, the sidebar or a notification.

import { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog, ISessionContext, Notification, showDialog } from '@jupyterlab/apputils';
import { Cell } from '@jupyterlab/cells';
import { INotebookTracker } from '@jupyterlab/notebook';
import {
  closeIcon,
  deleteIcon,
  downloadIcon,
  LabIcon,
  launchIcon,
  notebookIcon,
  redoIcon,
  refreshIcon,
  settingsIcon,
  stopIcon
} from '@jupyterlab/ui-components';

import { jobsInside, releaseText } from './allocations';
import { fetchCard, IJob, isActive, request } from './api';
import { chooseCode, chooseResources, IRerun, optionsOf } from './card/rerun';
import { CommandIDs } from './commands';
import { boardIcon, desktopIcon } from './icons';
import { Conflict, pull, pythonKernel, whenReady } from './kernel';
import { JobNotebooks } from './notebooks';
import { isOver } from './states';
import { JobStore } from './store';
import { submitLine } from './submit/line';
import { trans } from './translation';
import { messageOf, shortName } from './wording';

const MOST_NAMED = 10; // variables, in a dialog

export interface IAction {
  label: string;
  icon: LabIcon;
  /** Its tooltip. */
  caption?: string;
  /** What to show while it runs. */
  waiting?: string;
  /** Gives what to tell the user, if anything. */
  run(): Promise<string | void>;
}

/** Gives the session of the notebook or console that a card stands in, if it stands in one. */
export type Host = () => ISessionContext | null;

export async function confirm(
  title: string,
  body: string,
  no: string,
  yes: string
): Promise<boolean> {
  const buttons = [Dialog.cancelButton({ label: no }), Dialog.warnButton({ label: yes })];
  return (await showDialog({ title, body, buttons, defaultButton: 0 })).button.accept;
}

function conflictText(names: string[]): string {
  const listed = names.slice(0, MOST_NAMED).join(', ') + (names.length > MOST_NAMED ? ', …' : '');
  return trans._n(
    'The notebook has its own value for %2, which the job changed too. Loading the results replaces it. If you keep yours, nothing is loaded.',
    'The notebook has its own values for %1 variables that the job changed too: %2. Loading the results replaces them. If you keep yours, nothing is loaded.',
    names.length,
    listed
  );
}

export class JobActions extends JobNotebooks {
  constructor(
    app: JupyterFrontEnd,
    notebooks: INotebookTracker,
    private _store: JobStore
  ) {
    super(app, notebooks);
  }

  /** Those that make sense for the job as it stands. `under` is the cell that its card is in. */
  offered(job: IJob, host: Host, under?: Cell): IAction[] {
    const canRerun = isOver(job) && job.kind !== 'live';
    const isHeld = isActive(job) && job.kind === 'allocation';
    const rerun = (how: () => Promise<string | void>) => () => this._unlessEdited(job, under, how);
    const actions: (IAction | false | undefined)[] = [
      job.desktop &&
        isActive(job) && {
          label: trans.__('Open desktop'),
          icon: desktopIcon,
          run: async () => {
            await this._app.commands.execute(CommandIDs.openDesktop, { job: job.id });
          }
        },
      job.interruptible &&
        !job.stopping && {
          label: trans.__('Stop'),
          icon: stopIcon,
          caption: trans.__('Interrupt the job, and keep its work so far'),
          run: () => this._stop(job)
        },
      isHeld && {
        label: trans.__('Release'),
        icon: closeIcon,
        caption: trans.__('Give the resources back, and keep the work that is in them'),
        run: () => this._release(job)
      },
      isActive(job) &&
        !isHeld && {
          label: trans.__('Cancel'),
          icon: closeIcon,
          caption: trans.__('End the job at once, and discard its work'),
          run: () => this.cancel(job)
        },
      job.has_variables && this.loading(job, host),
      ...this.opening(job),
      canRerun && {
        label: trans.__('Rerun'),
        icon: refreshIcon,
        run: rerun(() => this._rerun(job, false))
      },
      canRerun &&
        job.has_unfinished && {
          label: trans.__('Rerun unfinished tasks'),
          icon: redoIcon,
          run: rerun(() => this._rerun(job, true))
        },
      job.tensorboard && {
        label: trans.__('TensorBoard'),
        icon: boardIcon,
        run: async () => {
          await this._app.commands.execute(CommandIDs.openTensorBoard, { job: job.id });
        }
      }
    ];
    return actions.filter((action): action is IAction => !!action);
  }

  /** The further one that a card has room for. */
  resizing(job: IJob, under?: Cell): IAction[] {
    const action = {
      label: trans.__('Rerun with…'),
      icon: settingsIcon,
      caption: trans.__('Rerun with more time, or other resources'),
      run: () => this._unlessEdited(job, under, () => this._rerunWithResources(job))
    };
    return isOver(job) && job.kind !== 'live' ? [action] : [];
  }

  /** The further ones for a job that is shown away from its cell. */
  managing(job: IJob): IAction[] {
    const reveal = async () => void (await this.reveal(job));
    return [
      ...(job.origin ? [{ label: trans.__('Go to cell'), icon: launchIcon, run: reveal }] : []),
      ...(!isActive(job)
        ? [{ label: trans.__('Delete'), icon: deleteIcon, run: () => this._delete(job) }]
        : [])
    ];
  }

  loading(job: IJob, host: Host): IAction {
    const label = job.kept ? trans.__('Load kept work') : trans.__('Load results');
    const waiting = trans.__('Waiting for the kernel…');
    return { label, icon: downloadIcon, waiting, run: () => this._load(job, host()) };
  }

  /** For a whole notebook, or one task of its sweep. */
  opening(job: IJob): IAction[] {
    const run = async () => {
      const { path } = await request<{ path: string }>(`jobs/${job.id}/notebook`, 'POST', {});
      const earlier = this._notebooks.find(panel => panel.context.path === path)?.context;
      if (earlier && !earlier.model.dirty) {
        await earlier.revert();
      }
      const kernelPreference = { shouldStart: false };
      await this._app.commands.execute('docmanager:open', { path, kernelPreference });
    };
    const caption = trans.__('Put its executed copy, as it is now, beside the original');
    const action = { label: trans.__('Open notebook'), icon: notebookIcon, caption, run };
    return job.copy && job.tasks === 1 ? [action] : [];
  }

  async cancel(job: IJob): Promise<void> {
    if (job.kind === 'allocation') {
      return void (await this._release(job));
    }
    const body =
      job.interruptible && job.kind === 'cell'
        ? trans.__(
            '"%1" (%2) will end at once, and its variables will be lost. To keep them, use Stop.',
            shortName(job),
            job.id
          )
        : job.kind === 'live'
          ? trans.__(
              'The live workers will end at once, and the variables that are only there will be lost.'
            )
          : trans.__('"%1" (%2) will be stopped. Its output is kept.', shortName(job), job.id);
    if (
      await confirm(trans.__('Cancel the job?'), body, trans.__('Keep It'), trans.__('Cancel Job'))
    ) {
      await this._change(`jobs/${job.id}/cancel`, 'POST');
    }
  }

  /** Away from a cell, results go to the notebook that made the job, and never to a guess. */
  private async _sessionOf(job: IJob): Promise<ISessionContext> {
    const remedy = trans.__(
      'To load the results in any notebook, run there: %1',
      `%jobs pull ${job.id}`
    );
    if (!job.origin && !this.cardsOf(job.id).length) {
      throw new Error(`${trans.__('This job came from no notebook on this server.')} ${remedy}`);
    }
    const { sessionContext } = await this.reveal(job).catch(error => {
      throw new Error(`${error.message} ${remedy}`);
    });
    return whenReady(sessionContext);
  }

  private async _load(job: IJob, session: ISessionContext | null): Promise<string | void> {
    if (session) {
      return this.pull(job.id, session);
    }
    const said = await this.pull(job.id, await this._sessionOf(job));
    if (said) {
      Notification.info(said, { autoClose: 8000 }); // the notebook may now cover the button
    }
    return said;
  }

  /** Asks before it overwrites the user's own values. With no `names`, all the variables. */
  async pull(id: string, session: ISessionContext, names: string[] = []): Promise<string | void> {
    const kernel = pythonKernel(session);
    try {
      return await pull(kernel, id, names, false);
    } catch (error) {
      if (!(error instanceof Conflict)) {
        throw error;
      }
      const title = trans.__('Overwrite your changes?');
      const body = conflictText(error.names);
      if (await confirm(title, body, trans.__('Keep Mine'), trans.__('Overwrite'))) {
        return pull(kernel, id, names, true);
      }
      return trans.__('Nothing was loaded.');
    }
  }

  private async _release(job: IJob): Promise<string | void> {
    const title = trans.__('Release the allocation?');
    const body = releaseText(job, jobsInside(this._store, job));
    if (await confirm(title, body, trans.__('Keep It'), trans.__('Release'))) {
      const answer = await this._change<{ remarks: string[] }>(`jobs/${job.id}/release`, 'POST');
      return answer.remarks.join('\n');
    }
  }

  private async _stop(job: IJob): Promise<void> {
    const [name, id] = [shortName(job), job.id];
    const body =
      job.kind === 'cell'
        ? trans.__(
            '"%1" (%2) will be interrupted, as a running cell is. You can then load its variables.',
            name,
            id
          )
        : trans.__('"%1" (%2) will be interrupted, as by Ctrl+C.', name, id);
    const title = trans.__('Stop the job?');
    if (await confirm(title, body, trans.__('Let It Run'), trans.__('Stop Job'))) {
      await this._change(`jobs/${job.id}/interrupt`, 'POST');
    }
  }

  /** If the job's cell has been edited, the user chooses between `rerun` and running that. */
  private async _unlessEdited(
    job: IJob,
    under: Cell | undefined,
    rerun: () => Promise<string | void>
  ): Promise<string | void> {
    const cell = this.editedCell(job, under);
    const choice = cell ? await chooseCode(job) : 'old';
    if (choice === 'old') {
      return rerun();
    }
    const panel = cell && this._notebooks.find(each => each.content.widgets.includes(cell));
    if (choice === 'edited' && panel) {
      this._app.shell.activateById(panel.id);
      await panel.revealed;
      panel.content.deselectAll();
      panel.content.activeCellIndex = panel.content.widgets.indexOf(cell);
      const isJob = submitLine(cell.model.sharedModel.source);
      // Not awaited, since a cell may wait for its job.
      void this._app.commands.execute(isJob ? CommandIDs.submitCell : 'notebook:run-cell');
    }
  }

  /** A refusal opens the dialog again, with what was typed. */
  private async _rerunWithResources(job: IJob): Promise<string | void> {
    const rerun: IRerun = { failed: !!job.has_unfinished, values: {} };
    let problem = '';
    while (await chooseResources(job, rerun, problem)) {
      try {
        return await this._rerun(job, rerun.failed, optionsOf(job, rerun));
      } catch (error) {
        problem = messageOf(error);
      }
    }
  }

  /** The new card goes under the old one, which still leads to its own results. */
  private async _rerun(job: IJob, failed: boolean, options = ''): Promise<string> {
    const { id, remarks } = await this._change<IJob & { remarks: string[] }>(
      `jobs/${job.id}/rerun?failed=${Number(failed)}`,
      'POST',
      { options }
    );
    const data = await fetchCard(id, true);
    (this._ownCard(job) ?? this.cardsOf(job.id)[0])?.cell.outputs.add({
      output_type: 'display_data',
      data,
      metadata: { gpulab: { job: id } }
    });
    return [trans.__('Submitted again as job %1.', id), ...remarks].join('\n');
  }

  private async _delete(job: IJob): Promise<void> {
    const body = trans.__(
      'The output and results of "%1" (%2) will be deleted for good.',
      shortName(job),
      job.id
    );
    if (await confirm(trans.__('Delete the job?'), body, trans.__('Keep It'), trans.__('Delete'))) {
      await this._change(`jobs/${job.id}`, 'DELETE');
    }
  }

  private _change<T>(path: string, method: string, body?: object): Promise<T> {
    return request<T>(path, method, body).finally(() => this._store.refresh());
  }
}
