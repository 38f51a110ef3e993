// Looks after the cards in one notebook's file, whether or not they are on the screen.

import { NotebookPanel } from '@jupyterlab/notebook';
import { KernelMessage } from '@jupyterlab/services';
import { Debouncer } from '@lumino/polling';
import { Signal } from '@lumino/signaling';

import { fetchCard, IJob, request } from './api';
import { cardsIn, IPlacedCard, savedCard } from './saved';
import { isOver } from './states';
import { JobStore } from './store';

export class CardKeeper {
  private _ids = new Set<string>();
  private _closed = new WeakSet<object>();
  private _cardOfRequest = new Map<string, string>();
  private _clearedByJob = new Set<string>();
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
    const gone = [...this._ids].filter(id => !ids.has(id) && !this._clearedByJob.has(id));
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
    const shown = this._cardOfRequest.get(cellRequest);
    if (shown && KernelMessage.isClearOutputMsg(message)) {
      this._clearedByJob.add(shown); // as a live plot does, in a cell that waits for its job
    }
    const card = KernelMessage.isDisplayDataMsg(message) && savedCard(message.content.data);
    if (!card) {
      return;
    }
    if (!card.output) {
      this._cardOfRequest.set(cellRequest, card.id);
    }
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
      return next.ended && !this._closedIds.has(next.id);
    });
  }

  private _onStatus(): void {
    const isWritable = this._panel.context.contentsModel?.writable;
    for (const card of this._ids.size ? cardsIn(this._panel) : []) {
      const job = this._store.get(card.id);
      if (job) {
        this._followRename(card, job);
      }
      if (isWritable && !card.ended && job && isOver(job) && !this._closed.has(card.model)) {
        this._closed.add(card.model);
        // Where it fails, the card still says when it was last true.
        this._close(card).catch(error => console.warn(error));
      }
    }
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

  /** After a reload or a restart, no kernel is left to write how the job ended. */
  private async _close({ id, output, model }: IPlacedCard): Promise<void> {
    const data = await fetchCard(id, output);
    if (cardsIn(this._panel).some(card => card.model === model && !card.ended)) {
      this._closedIds.add(id);
      model.setData({ data });
    }
  }
}
