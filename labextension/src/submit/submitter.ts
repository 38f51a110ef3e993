// Sends a cell off by writing its `%%submit` line and running it, as a user could by hand.

import { Cell, CodeCell } from '@jupyterlab/cells';
import { NotebookActions, NotebookPanel } from '@jupyterlab/notebook';

import { hasLiveWorkers } from '../allocations';
import { loadMagics, PACKAGE, pythonKernel } from '../kernel';
import { IServices } from '../services';
import { trans } from '../translation';
import { placeOf, resourcesOf, submitLine, withLine, withWait } from './line';

const DOUBLE_CLICK_MS = 500;
const LOADS = new RegExp(`^\\s*%(re)?load_ext\\s+${PACKAGE}\\b`, 'm');

export interface ITarget {
  panel: NotebookPanel;
  cell: CodeCell;
}

/** The last that were asked for. */
export function usualResources({ settings, store }: IServices): string {
  const last = settings?.composite.resources as string | null | undefined;
  return last?.replace(/\s+/g, ' ') ?? (store.session?.defaults ? '' : '--gpus 1');
}

export class Submitter {
  private _sending = new WeakSet<Cell>();
  private _clicked = new WeakMap<Cell, number>();

  constructor(private _services: IServices) {
    NotebookActions.executed.connect(
      (_, { cell, success }) => success && this._rememberLineOf(cell)
    );
  }

  /** What the button writes: `--live` among live cells while their workers run. */
  optionsFor({ panel, cell }: ITarget): string {
    const lineOf = (each: Cell) => submitLine(each.model.sharedModel.source)?.options;
    const cells = panel.content.widgets.filter(each => each.model.type === 'code');
    const above = cells.slice(0, cells.indexOf(cell)).map(lineOf);
    const last = above.filter(line => line !== undefined).at(-1) ?? '';
    const goesOn = placeOf(last) === 'live' && hasLiveWorkers(this._services.store, panel);
    return lineOf(cell) ?? (goesOn ? '--live' : this._usualOptions());
  }

  /** For a job. The cell's own, unless it is live. */
  jobOptionsFor({ cell }: ITarget): string {
    const own = submitLine(cell.model.sharedModel.source)?.options;
    return own === undefined || own === '--live' ? this._usualOptions() : own;
  }

  private _usualOptions(): string {
    const usual = usualResources(this._services);
    return this._services.settings?.composite.wait ? withWait(usual, true) : usual;
  }

  /** For the next cell that has no line. */
  remember(resources: string): void {
    const { settings } = this._services;
    if (resources !== settings?.composite.resources) {
      settings?.set('resources', resources).catch(error => console.warn(error));
    }
  }

  /** Throws what would stop a submit, before anything has changed. */
  check({ panel, cell }: ITarget): void {
    const source = cell.model.sharedModel.source;
    if (!source.slice(submitLine(source)?.end).trim()) {
      throw new Error(trans.__('The cell is empty. Write the code to run, and submit it again.'));
    }
    pythonKernel(panel.sessionContext);
  }

  async submit(target: ITarget, options?: string): Promise<void> {
    const { cell } = target;
    const isDouble = Date.now() - (this._clicked.get(cell) ?? 0) < DOUBLE_CLICK_MS;
    if (options === undefined && (isDouble || this._sending.has(cell))) {
      return;
    }
    if (this._sending.has(cell)) {
      throw new Error(
        trans.__('This cell is being run already. Wait for it, or interrupt the kernel.')
      );
    }
    this.check(target);
    this._sending.add(cell);
    const began = Date.now();
    try {
      await this._send(target, options ?? this.optionsFor(target));
      this._clicked.set(cell, began);
    } finally {
      this._sending.delete(cell);
    }
  }

  async runHere(target: ITarget): Promise<void> {
    this._clicked.delete(target.cell);
    target.panel.content.activate();
    writeLine(target.cell, null);
    await run(target);
  }

  private async _send(target: ITarget, options: string): Promise<void> {
    const { panel, cell } = target;
    const kernel = pythonKernel(panel.sessionContext);
    panel.content.activate(); // a menu leaves the focus nowhere, and then Undo is not heard
    const isFree = kernel.status === 'idle';
    const before = submitLine(cell.model.sharedModel.source)?.options ?? null;
    const loading = loadMagics(kernel);
    // Behind other cells this one must take its place at once, or later ones would overtake it.
    await Promise.race([loading, isFree ? new Promise(done => setTimeout(done, 1000)) : null]);
    writeLine(cell, options);
    const running = run(target);
    try {
      await loading;
    } catch (error) {
      await running.catch(() => undefined);
      if (!cell.isDisposed) {
        writeLine(cell, before);
        cell.model.clearExecution(); // it only says again that there is no such magic
      }
      throw error;
    }
    addLoadingCell(target);
    await running;
  }

  private _rememberLineOf(cell: Cell): void {
    const line = cell.model?.type === 'code' && submitLine(cell.model.sharedModel.source);
    const resources = line ? resourcesOf(line.options) : null;
    if (resources !== null) {
      this.remember(resources);
    }
  }
}

function run({ panel, cell }: ITarget): Promise<boolean> {
  return NotebookActions.runCells(panel.content, [cell], panel.sessionContext);
}

/** Null removes the line. The edit is one step of undo, apart from the user's typing. */
function writeLine(cell: Cell, options: string | null): void {
  const text = cell.model.sharedModel;
  const [before, after] = [text.source, withLine(text.source, options)];
  if (after === before) {
    return;
  }
  if (cell.model.getMetadata('editable') === false) {
    throw new Error(
      trans.__(
        'The cell is read-only, so its first line cannot be changed. Copy its code to a new cell.'
      )
    );
  }
  const history = (text as { undoManager?: { stopCapturing(): void } | null }).undoManager;
  history?.stopCapturing();
  // The body is left alone, and so the cursor in it.
  const end = submitLine(before)?.end ?? 0;
  text.updateSource(0, end, after.slice(0, after.length - (before.length - end)));
  history?.stopCapturing();
}

/** Without it the notebook would not run from the top, nor without this extension. */
function addLoadingCell({ panel, cell }: ITarget): void {
  const cells = panel.content.widgets;
  const above = cells.slice(0, cells.indexOf(cell)).filter(each => each.model.type === 'code');
  if (cells.includes(cell) && !above.some(each => LOADS.test(each.model.sharedModel.source))) {
    panel.model?.sharedModel.insertCell(cells.indexOf(above[0] ?? cell), {
      cell_type: 'code',
      source: `%load_ext ${PACKAGE}`,
      metadata: { trusted: true }
    });
  }
}
