// Shows a saved card: live where the server has the job, and otherwise as it was saved, with the
// outputs that were saved after it.

import { IRenderMime, IRenderMimeRegistry, MimeModel } from '@jupyterlab/rendermime';
import { Panel, Widget } from '@lumino/widgets';

import { jobOfOutput, MIME, OUTPUT_MIME, savedCard } from '../saved';
import { IServices } from '../services';
import { trans } from '../translation';
import { JobCard } from './card';

/** Draws an output as Lab would without this extension. */
function asSaved(
  rendermime: IRenderMimeRegistry,
  { data, metadata, trusted }: IRenderMime.IMimeModel
): Widget | null {
  const rest = { ...data };
  delete rest[MIME];
  delete rest[OUTPUT_MIME];
  const type = rendermime.preferredMimeType(rest, trusted ? 'any' : 'ensure');
  if (!type) {
    return null;
  }
  const renderer = rendermime.createRenderer(type);
  void renderer.renderModel(new MimeModel({ data: rest, metadata, trusted }));
  return renderer;
}

class CardRenderer extends Panel implements IRenderMime.IRenderer {
  private _card: JobCard | null = null;
  private _saved: Widget | null = null;
  private _model: IRenderMime.IMimeModel | null = null;
  private _note = new Widget();

  constructor(
    private _services: IServices,
    private _rendermime: IRenderMimeRegistry
  ) {
    super();
    this.addClass('gpulab-saved-card');
    this._note.addClass('gpulab-saved-note');
    this.addWidget(this._note);
    _services.store.changed.connect(this._choose, this);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const saved = savedCard(model.data);
    const options = this._card?.options;
    const isSame =
      options?.id === saved?.id &&
      options?.output === saved?.output &&
      options?.trusted === model.trusted;
    if (!isSame) {
      this._card?.dispose();
      const how = { trusted: model.trusted, rendermime: this._rendermime };
      this._card = saved && new JobCard(this._services, { ...saved, ...how });
      if (this._card) {
        this.insertWidget(0, this._card);
      }
    }
    this._model = model;
    this._dropSaved();
    this._choose();
  }

  private _choose(): void {
    const { store } = this._services;
    const job = this._card ? store.get(this._card.options.id) : undefined;
    this._card?.setHidden(!job);
    let note = trans.__(
      'This card is in a format that this release cannot follow. Upgrade jupyter-gpu-lab.'
    );
    if (job === null) {
      note = trans.__(
        'This is the card as it was saved. The job was deleted, or was run elsewhere.'
      );
    } else if (this._card) {
      note = job ? '' : store.problem;
    }
    this._note.node.textContent = note;
    if (job) {
      this._dropSaved();
    } else if (!this._saved && this._model) {
      this._saved = asSaved(this._rendermime, this._model);
      if (this._saved) {
        this.insertWidget(0, this._saved);
      }
    }
  }

  private _dropSaved(): void {
    this._saved?.dispose();
    this._saved = null;
  }
}

/** Hidden unless its card cannot be live, since a live card shows the job's outputs itself. */
class SavedOutputRenderer extends Panel implements IRenderMime.IRenderer {
  private _model: IRenderMime.IMimeModel | null = null;

  constructor(
    private _services: IServices,
    private _rendermime: IRenderMimeRegistry
  ) {
    super();
    this.addClass('gpulab-saved-output');
    _services.store.changed.connect(this._choose, this);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this._model = model;
    this.widgets[0]?.dispose();
    this._choose();
  }

  private _choose(): void {
    const id = this._model && jobOfOutput(this._model.data);
    const isLive = !!id && !!this._services.store.get(id);
    this.setHidden(isLive);
    const saved = !isLive && !this.widgets.length && this._model;
    const widget = saved && asSaved(this._rendermime, saved);
    if (widget) {
      this.addWidget(widget);
    }
  }
}

export function addCardRenderer(services: IServices): void {
  const { rendermime } = services;
  const renderers = { [MIME]: CardRenderer, [OUTPUT_MIME]: SavedOutputRenderer };
  for (const [type, Renderer] of Object.entries(renderers)) {
    rendermime.addFactory(
      {
        safe: true, // it takes only an id from the notebook, and passes its trust on
        mimeTypes: [type],
        createRenderer: ({ resolver, linkHandler }) =>
          new Renderer(
            services,
            rendermime.clone({
              resolver: resolver ?? undefined,
              linkHandler: linkHandler ?? undefined
            })
          )
      },
      0
    );
  }
}
