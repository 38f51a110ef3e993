// Looks after the cards in one notebook's file, whether or not they are on the screen.

import { CodeCell } from '@jupyterlab/cells';
import { IDisplayData, IOutput } from '@jupyterlab/nbformat';
import { NotebookPanel } from '@jupyterlab/notebook';
import { KernelMessage } from '@jupyterlab/services';
import { Debouncer } from '@lumino/polling';
import { Signal } from '@lumino/signaling';

import { fetchCard, IJob, request } from './api';
import { cardsIn, IPlacedCard, MIME, savedCard } from './saved';
import { isOver } from './states';
import { JobStore } from './store';

// Lab folds a cell's outputs away from the 50th on, and counts the hidden ones too.
const MOST_OUTPUTS_BEFORE = 30;

export class CardKeeper {
  private _ids = new Set<string>();
  private _closed = new WeakSet<object>();
  /** The jobs whose cards this page has seen a kernel draw, each with the last request that did. */
  private _drawn = new Map<string, string>();
  /** The jobs that this notebook made, each with the path that the server has been given. */
  private _made = new Map<string, string>();
  private _closedIds = new Set<string>();
  // Moving a cell removes it and puts it back, so a look must wait for the dust to settle.
  private _looker = new Debouncer(() => this._look(), 500);

  /** `onGone` is told of the jobs whose cards have left the notebook. */
  constructor(
    private _panel: NotebookPanel,
    private _store: JobStore,
    private _onGone: (ids: string[]) => void
  ) {
    const look = () => void this._looker.invoke().catch(() => undefined);
    void _panel.context.ready.then(look);
    _panel.model?.contentChanged.connect(look, this);
    _panel.sessionContext.iopubMessage.connect(this._onMessage, this);
    _store.changed.connect(this._onStatus, this);
    _panel.disposed.connect(() => {
      Signal.clearData(this);
      this._looker.dispose();
    });
  }

  private _look(): void {
    const ids = new Set(cardsIn(this._panel).map(card => card.id));
    const gone = [...this._ids].filter(id => !ids.has(id));
    this._ids = ids;
    ids.forEach(id => this._store.watch(id));
    this._onGone(gone);
  }

  /**
   * The kernel redraws its card for front ends that have no live one. Each redrawing would mark
   * the notebook as changed, so only the last is let through.
   */
  private _onMessage(_: unknown, message: KernelMessage.IMessage): void {
    const cellRequest = (message.parent_header as KernelMessage.IHeader).msg_id;
    const card = KernelMessage.isDisplayDataMsg(message) && savedCard(message.content.data);
    // A cell that waits draws its card again after each `clear_output` of the job's.
    if (!card || this._drawn.get(card.id) === cellRequest) {
      return;
    }
    this._drawn.set(card.id, cellRequest);
    this._ids.add(card.id);
    this._made.set(card.id, '');
    this._store.watch(card.id);
    this._panel.sessionContext.session?.kernel?.registerMessageHook(cellRequest, later => {
      const next = KernelMessage.isUpdateDisplayDataMsg(later) && savedCard(later.content.data);
      if (!next || next.id !== card.id || this._store.cannotFollow(next.id)) {
        return true;
      }
      if (next.ended) {
        this._store.refresh();
      }
      return next.ended && !(next.output && this._closedIds.has(next.id));
    });
  }

  private _onStatus(): void {
    const isWritable = this._panel.context.contentsModel?.writable;
    for (const card of this._ids.size ? cardsIn(this._panel) : []) {
      const job = this._store.get(card.id);
      if (!job) {
        continue;
      }
      this._followRename(card, job);
      if (!card.output && !card.ended) {
        if (!isRunning(card)) {
          takeOverOutput(card);
        }
      } else if (isWritable && isOver(job) && this._isToBeClosed(card)) {
        this._closed.add(card.model);
        // Where it fails, the card still says when it was last true.
        this._close(card).catch(error => console.warn(error));
      }
    }
  }

  /** A kernel's last drawing has the outputs inside its HTML, so that is replaced too. */
  private _isToBeClosed(card: IPlacedCard): boolean {
    const isKernels = this._drawn.has(card.id) && card.output && hasRoomAfter(card);
    return (!card.ended || isKernels) && !this._closed.has(card.model);
  }

  /** A copy of the notebook has the same cards, but neither the same path nor the same kernel. */
  private _followRename({ id, cell }: IPlacedCard, { origin }: IJob): void {
    const notebook = this._panel.context.path;
    if (origin?.cell !== cell.id || this._made.get(id) === notebook) {
      return;
    }
    if (origin.notebook === notebook) {
      this._made.set(id, notebook);
    } else if (this._made.has(id)) {
      this._made.set(id, notebook);
      request(`jobs/${id}/origin`, 'POST', { notebook }).then(
        () => (origin.notebook = notebook),
        console.warn
      );
    }
  }

  /**
   * Writes how the job ended, which no kernel is left to do after a reload or a restart. The job's
   * outputs follow as outputs of their own, so that other programs show them as any cell's.
   */
  private async _close(card: IPlacedCard): Promise<void> {
    const { id, cell, model } = card;
    const [{ data }, ...following] = hasRoomAfter(card)
      ? (await request<{ outputs: IDisplayData[] }>(`jobs/${id}/saved`)).outputs
      : [{ data: await fetchCard(id, true) }];
    if (following.length && !hasRoomAfter(card)) {
      this._closed.delete(model); // the cell has changed meanwhile
    } else if (cardsIn(this._panel).some(each => each.model === model)) {
      this._closedIds.add(id);
      model.setData({ data });
      following.forEach(output => cell.outputs.add(output as IOutput));
    }
  }
}

/** Outputs can only be appended: the kernel updates its displays by their places in the cell. */
function hasRoomAfter({ cell: { outputs }, model }: IPlacedCard): boolean {
  const count = outputs.length;
  return count > 0 && count <= MOST_OUTPUTS_BEFORE && outputs.get(count - 1) === model;
}

/** Whether a kernel's outputs still reach the card's cell, through this page or a collaborator's. */
function isRunning({ panel, cell }: IPlacedCard): boolean {
  if (cell.executionState !== undefined) {
    return cell.executionState === 'running';
  }
  // JupyterLab 4.2 has no such state.
  const widget = panel.content.widgets.find(each => each.model === cell) as CodeCell | undefined;
  return widget?.outputArea.future?.isDisposed === false && cell.executionCount === null;
}

/**
 * A cell that waited for its job gets no more output after a reload, an interrupt or a restart. So
 * its card shows the job's output from then on, in place of the part that the cell had been sent.
 */
function takeOverOutput({ cell, model }: IPlacedCard): void {
  const all = Array.from({ length: cell.outputs.length }, (_, n) => cell.outputs.get(n));
  const at = all.indexOf(model);
  if (at < 0) {
    return;
  }
  const card = model.toJSON() as IDisplayData;
  card.data[MIME] = { ...(card.data[MIME] as object), output: true };
  // An error is the kernel's own, and says why it stopped waiting.
  const after = all.slice(at + 1).filter(each => each.type === 'error' || MIME in each.data);
  const asJson = (outputs: typeof all) => outputs.map(each => each.toJSON());
  cell.outputs.fromJSON([...asJson(all.slice(0, at)), card, ...asJson(after)]);
}
