// Shows a saved card: live where the server has the job, and otherwise as it was saved.

import { IRenderMime, IRenderMimeRegistry, MimeModel } from '@jupyterlab/rendermime';
import { Panel, Widget } from '@lumino/widgets';

import { MIME, savedCard } from '../saved';
import { IServices } from '../services';
import { trans } from '../translation';
import { JobCard } from './card';

class CardRenderer extends Panel implements IRenderMime.IRenderer {
  private _card: JobCard | null = null;
  private _saved: IRenderMime.IRenderer | null = null;
  private _model: IRenderMime.IMimeModel | null = null;
  private _note = new Widget();

  constructor(
    private _services: IServices,
    private _rendermime: IRenderMimeRegistry
  ) {
    super();
    this._note.addClass('gpulab-saved-note');
    this.addWidget(this._note);
    _services.store.changed.connect(this._choose, this);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    const saved = savedCard(model.data);
    const options = this._card?.options;
    if (options?.id !== saved?.id || options?.trusted !== model.trusted) {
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
      this._showSaved(this._model);
    }
  }

  private _showSaved({ data, trusted }: IRenderMime.IMimeModel): void {
    const rest = { ...data };
    delete rest[MIME];
    const type = this._rendermime.preferredMimeType(rest, trusted ? 'any' : 'ensure');
    if (type) {
      this._saved = this._rendermime.createRenderer(type);
      this.insertWidget(0, this._saved);
      void this._saved.renderModel(new MimeModel({ data: rest, trusted }));
    }
  }

  private _dropSaved(): void {
    this._saved?.dispose();
    this._saved = null;
  }
}

export function addCardRenderer(services: IServices): void {
  const { rendermime } = services;
  rendermime.addFactory(
    {
      safe: true, // it takes only an id from the notebook, and passes its trust on
      mimeTypes: [MIME],
      createRenderer: ({ resolver, linkHandler }) =>
        new CardRenderer(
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
