// What can be done with a job, from its card, the sidebar or a notification.

import { JupyterFrontEnd } from '@jupyterlab/application';
import { Dialog, ISessionContext, Notification, showDialog } from '@jupyterlab/apputils';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import {
  deleteIcon,
  downloadIcon,
  LabIcon,
  launchIcon,
  redoIcon,
  refreshIcon,
  stopIcon
} from '@jupyterlab/ui-components';

import { fetchCard, IJob, isActive, request } from './api';
import { CommandIDs } from './commands';
import { boardIcon } from './icons';
import { KernelError, pull, pythonKernel } from './kernel';
import { cardsIn, IPlacedCard } from './saved';
import { isOver } from './states';
import { JobStore } from './store';
import { trans } from './translation';
import { shortName } from './wording';

const KERNEL_MS = 60_000;

export interface IAction {
  label: string;
  icon: LabIcon;
  /** What to show while it runs. */
  waiting?: string;
  /** Gives what to tell the user, if anything. */
  run(): Promise<string | void>;
}

/** Gives the session of the notebook or console that a card stands in, if it stands in one. */
export type Host = () => ISessionContext | null;

async function confirm(title: string, body: string, no: string, yes: string): Promise<boolean> {
  const buttons = [Dialog.cancelButton({ label: no }), Dialog.warnButton({ label: yes })];
  return (await showDialog({ title, body, buttons, defaultButton: 0 })).button.accept;
}

export class JobActions {
  constructor(
    private _app: JupyterFrontEnd,
    private _notebooks: INotebookTracker,
    private _store: JobStore
  ) {}

  /** Those that make sense for the job as it stands. */
  offered(job: IJob, host: Host): IAction[] {
    const canRerun = isOver(job);
    const actions: (IAction | false | undefined)[] = [
      isActive(job) && { label: trans.__('Cancel'), icon: stopIcon, run: () => this.cancel(job) },
      job.has_variables && this.loading(job, host),
      canRerun && {
        label: trans.__('Rerun'),
        icon: refreshIcon,
        run: () => this._rerun(job, false)
      },
      canRerun &&
        job.tasks > 1 &&
        job.state !== 'completed' && {
          label: trans.__('Rerun unfinished tasks'),
          icon: redoIcon,
          run: () => this._rerun(job, true)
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

  loading(job: IJob, host: Host, label = trans.__('Load results')): IAction {
    const waiting = trans.__('Waiting for the kernel…');
    return { label, icon: downloadIcon, waiting, run: () => this._load(job, host()) };
  }

  /** In the open notebooks. */
  cardsOf(id: string): IPlacedCard[] {
    return this._notebooks
      .filter(() => true)
      .flatMap(cardsIn)
      .filter(card => card.id === id);
  }

  async cancel(job: IJob): Promise<void> {
    const body = trans.__('"%1" (%2) will be stopped. Its output is kept.', shortName(job), job.id);
    if (
      await confirm(trans.__('Cancel the job?'), body, trans.__('Keep It'), trans.__('Cancel Job'))
    ) {
      await this._change(`jobs/${job.id}/cancel`, 'POST');
    }
  }

  /** Opens the job's notebook at its cell. */
  async reveal(job: IJob): Promise<NotebookPanel> {
    const panel = this._ownCard(job)?.panel ?? (await this._open(job));
    this._app.shell.activateById(panel.id);
    await panel.context.ready;
    await panel.revealed;
    const wanted = cardsIn(panel).find(card => card.id === job.id)?.cell.id ?? job.origin?.cell;
    const index = panel.content.widgets.findIndex(cell => cell.model.id === wanted);
    if (index < 0) {
      throw new Error(
        trans.__('The cell that made this job is no longer in %1.', panel.context.path)
      );
    }
    panel.content.deselectAll();
    panel.content.activeCellIndex = index;
    await panel.content.scrollToItem(index, 'start').catch(() => undefined);
    return panel;
  }

  /** The open card in the cell that made the job, though its notebook may have been renamed. */
  private _ownCard({ id, origin }: IJob): IPlacedCard | undefined {
    const cards = this.cardsOf(id);
    return (
      cards.find(card => card.panel.context.path === origin?.notebook) ??
      cards.find(card => !origin || card.cell.id === origin.cell)
    );
  }

  private async _open(job: IJob): Promise<NotebookPanel> {
    const path = job.origin?.notebook ?? '';
    await this._app.serviceManager.contents.get(path, { content: false }).catch(() => {
      throw new Error(trans.__('%1 has been moved or deleted. Open it, and try again.', path));
    });
    return this._app.commands.execute('docmanager:open', { path, factory: 'Notebook' });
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
    // A notebook that has just opened is still finding its kernel, and may never get one.
    await Promise.race([sessionContext.ready, new Promise(done => setTimeout(done, KERNEL_MS))]);
    return sessionContext;
  }

  private async _load(job: IJob, session: ISessionContext | null): Promise<string | void> {
    if (session) {
      return this._pull(job, session);
    }
    const said = await this._pull(job, await this._sessionOf(job));
    if (said) {
      Notification.info(said, { autoClose: 8000 }); // the notebook may now cover the button
    }
    return said;
  }

  private async _pull(job: IJob, session: ISessionContext): Promise<string | void> {
    const kernel = pythonKernel(session);
    try {
      return await pull(kernel, job.id, false);
    } catch (error) {
      if (!(error instanceof KernelError && error.kind === 'ConflictError')) {
        throw error;
      }
      const title = trans.__('Overwrite your changes?');
      if (await confirm(title, error.message, trans.__('Keep Mine'), trans.__('Overwrite'))) {
        return pull(kernel, job.id, true);
      }
    }
  }

  /** The new card goes under the old one, which still leads to its own results. */
  private async _rerun(job: IJob, failed: boolean): Promise<string> {
    const { id } = await this._change<IJob>(
      `jobs/${job.id}/rerun?failed=${Number(failed)}`,
      'POST'
    );
    const data = await fetchCard(id, true);
    (this._ownCard(job) ?? this.cardsOf(job.id)[0])?.cell.outputs.add({
      output_type: 'display_data',
      data,
      metadata: { gpulab: { job: id } }
    });
    return trans.__('Submitted again as job %1.', id);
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

  private _change<T>(path: string, method: string): Promise<T> {
    return request<T>(path, method).finally(() => this._store.refresh());
  }
}
