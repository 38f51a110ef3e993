// Finds a job's notebook, its cell and its cards.

import { JupyterFrontEnd } from '@jupyterlab/application';
import { Cell } from '@jupyterlab/cells';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';

import { IJob } from './api';
import { isEdited } from './card/edits';
import { cardsIn, IPlacedCard } from './saved';
import { trans } from './translation';

export class JobNotebooks {
  constructor(
    protected _app: JupyterFrontEnd,
    protected _notebooks: INotebookTracker
  ) {}

  /** In the open notebooks. */
  cardsOf(id: string): IPlacedCard[] {
    return this._notebooks
      .filter(() => true)
      .flatMap(cardsIn)
      .filter(card => card.id === id);
  }

  /** The cell that a card is `under`, or else the one that made the job, if it has been edited. */
  editedCell(job: IJob, under?: Cell): Cell | undefined {
    const cell = under ?? this._cellThatMade(job);
    const source = cell?.model?.sharedModel.source ?? '';
    // A copy of the cell has its card too. One that only shows the job has nothing to compare.
    const submits = cell?.model?.id === job.origin?.cell || source.includes('%submit');
    return submits && job.checksums && isEdited(source, job.checksums) ? cell : undefined;
  }

  /** Opens the job's notebook at its cell. */
  async reveal(job: IJob): Promise<NotebookPanel> {
    const panel =
      this._ownCard(job)?.panel ?? (await this.openNotebook(job.origin?.notebook ?? ''));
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
  protected _ownCard({ id, origin }: IJob): IPlacedCard | undefined {
    const cards = this.cardsOf(id);
    return (
      cards.find(card => card.panel.context.path === origin?.notebook) ??
      cards.find(card => !origin || card.cell.id === origin.cell)
    );
  }

  private _cellThatMade(job: IJob): Cell | undefined {
    const panel =
      this._ownCard(job)?.panel ??
      this._notebooks.find(each => each.context.path === job.origin?.notebook);
    return panel?.content.widgets.find(cell => cell.model.id === job.origin?.cell);
  }

  async openNotebook(path: string): Promise<NotebookPanel> {
    await this._app.serviceManager.contents.get(path, { content: false }).catch(() => {
      throw new Error(trans.__('%1 has been moved or deleted. Open it, and try again.', path));
    });
    return this._app.commands.execute('docmanager:open', { path, factory: 'Notebook' });
  }
}
