// Tabs in the main area that come back after a reload.

import { ILayoutRestorer } from '@jupyterlab/application';
import { MainAreaWidget, WidgetTracker } from '@jupyterlab/apputils';
import { ReadonlyPartialJSONObject } from '@lumino/coreutils';

import { IServices } from './services';
import { trans } from './translation';

/** Those of one command, which opens each again when it is given the same arguments. */
export class Tabs {
  private _tracker: WidgetTracker<MainAreaWidget>;
  private _args = new WeakMap<MainAreaWidget, ReadonlyPartialJSONObject>();

  /** The command must exist by the end of the plugin's activation. */
  constructor(
    private _services: IServices,
    restorer: ILayoutRestorer | null,
    private _namespace: string,
    command: string
  ) {
    this._tracker = new WidgetTracker({ namespace: _namespace });
    void restorer?.restore(this._tracker, {
      command,
      args: widget => this._args.get(widget) ?? {},
      name: widget => widget.id
    });
  }

  /** Brings the tab with this key to the front. `make` is called if there is none. */
  async show(
    key: string,
    args: ReadonlyPartialJSONObject,
    make: () => MainAreaWidget
  ): Promise<MainAreaWidget> {
    const { shell } = this._services.app;
    const id = `${this._namespace}-${key}`;
    let widget = this._tracker.find(each => each.id === id);
    if (!widget) {
      widget = make();
      widget.id = id;
      this._args.set(widget, args);
      // Tracked first: the layout is saved as the tab is added, and leaves out those without a name.
      const tracking = this._tracker.add(widget);
      shell.add(widget, 'main');
      if (!widget.parent) {
        shell.add(widget, 'right'); // Notebook 7's main area holds only the notebook
      }
      await tracking;
    }
    shell.activateById(id);
    return widget;
  }
}

/** A tab may open before the server has told the job's name, as it does after a reload. */
export function titleByJob(
  { store }: IServices,
  widget: MainAreaWidget,
  id: string,
  label: (name: string) => string = name => name
): void {
  const retitle = () => {
    const job = store.get(id);
    widget.title.label = label(job?.name ?? id);
    widget.title.caption = [job?.name, trans.__('Job %1', id)].filter(Boolean).join('\n');
  };
  store.changed.connect(retitle, widget); // until the widget is disposed of
  store.watch(id);
  retitle();
}
