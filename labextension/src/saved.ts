// Cards as a notebook keeps them. This is a stored format: docs/saved-cards.md describes it.

import { CodeCellModel, ICodeCellModel } from '@jupyterlab/cells';
import { NotebookPanel } from '@jupyterlab/notebook';
import { IOutputModel } from '@jupyterlab/rendermime';
import { ReadonlyPartialJSONObject } from '@lumino/coreutils';

export const MIME = 'application/vnd.gpulab.job+json';
/** Marks a job's output that is saved after its card. */
export const OUTPUT_MIME = 'application/vnd.gpulab.output+json';

export interface ISavedCard {
  id: string;
  ended: boolean;
  output: boolean;
}

export interface IPlacedCard extends ISavedCard {
  panel: NotebookPanel;
  cell: ICodeCellModel;
  model: IOutputModel;
}

/** Null for a version that this release does not know. Anyone may have written the notebook. */
export function savedCard(data: ReadonlyPartialJSONObject): ISavedCard | null {
  const { version, id, ended, output } = (data[MIME] ?? {}) as ReadonlyPartialJSONObject;
  const isOurs = version === 1 && isJobId(id);
  return isOurs ? { id, ended: ended === true, output: output !== false } : null;
}

/** The id of the job whose saved output this is. */
export function jobOfOutput(data: ReadonlyPartialJSONObject): string | null {
  const { id } = (data[OUTPUT_MIME] ?? {}) as ReadonlyPartialJSONObject;
  return isJobId(id) ? id : null;
}

function isJobId(id: unknown): id is string {
  return typeof id === 'string' && /^j[0-9a-z]{11}(_\d{1,9})?$/.test(id);
}

/** From the model, since Lab draws only the cells that are near the screen. */
export function cardsIn(panel: NotebookPanel): IPlacedCard[] {
  const found: IPlacedCard[] = [];
  for (const cell of panel.model?.cells ?? []) {
    for (let n = 0; cell instanceof CodeCellModel && n < cell.outputs.length; n++) {
      const model = cell.outputs.get(n);
      const card = model.type === 'display_data' && savedCard(model.data);
      if (card) {
        found.push({ ...card, panel, cell, model });
      }
    }
  }
  return found;
}
