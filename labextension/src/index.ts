import { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from '@jupyterlab/application';
import { ICommandPalette } from '@jupyterlab/apputils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';
import { INotebookTracker, NotebookPanel } from '@jupyterlab/notebook';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { ISettingRegistry } from '@jupyterlab/settingregistry';
import { IStatusBar } from '@jupyterlab/statusbar';
import { ITranslator } from '@jupyterlab/translation';

import { JobActions } from './actions';
import { activityPlugin } from './activity';
import { addCardRenderer } from './card/renderer';
import { CommandIDs } from './commands';
import { addDesktops } from './desktop/commands';
import { CardKeeper } from './keeper';
import { addLaunchers } from './launcher';
import { notifyOfEnds, warnBeforeTheEnd, warnOfHiddenJobs } from './notices';
import { followRenames } from './renames';
import { addRuns } from './runs/commands';
import { IServices } from './services';
import { addSidebar } from './sidebar/panel';
import { addStatusItem } from './statusbar';
import { JobStore } from './store';
import { addSubmitCommands } from './submit/commands';
import { addNotebookCommand } from './submit/notebook';
import { addTemplates } from './templates/form';
import { setTranslator, trans } from './translation';

const ID = 'jupyter-gpu-lab:plugin';

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  rendermime: IRenderMimeRegistry,
  registry: ISettingRegistry,
  translator: ITranslator,
  palette: ICommandPalette | null,
  launcher: ILauncher | null,
  statusBar: IStatusBar | null,
  restorer: ILayoutRestorer | null,
  files: IDefaultFileBrowser | null
): void {
  setTranslator(translator);
  const store = new JobStore();
  const actions = new JobActions(app, notebooks, store);
  const services: IServices = { app, notebooks, rendermime, store, actions, settings: null };

  addCardRenderer(services);
  addSubmitCommands(services);
  addNotebookCommand(services, files);
  addRuns(services, launcher, restorer);
  addSidebar(services, restorer);
  addLaunchers(services, launcher, restorer);
  addTemplates(services, files, launcher, restorer);
  addDesktops(services, restorer);
  notifyOfEnds(services);
  warnBeforeTheEnd(services);
  if (statusBar) {
    addStatusItem(services, statusBar);
  }
  for (const command of Object.values(CommandIDs)) {
    palette?.addItem({ command, category: trans.__('GPU Lab'), args: { isPalette: true } });
  }

  const keep = (panel: NotebookPanel) => {
    new CardKeeper(panel, store, ids => warnOfHiddenJobs(services, ids));
    followRenames(panel);
  };
  notebooks.forEach(keep);
  notebooks.widgetAdded.connect((_, panel) => keep(panel));

  const follow = () => store.follow((services.settings?.composite.refreshSeconds as number) ?? 2);
  void registry
    .load(ID)
    .then(settings => {
      services.settings = settings;
      settings.changed.connect(follow);
    }, console.warn)
    .then(follow);
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: ID,
  description: 'Submits a cell as a job, and follows it.',
  autoStart: true,
  requires: [INotebookTracker, IRenderMimeRegistry, ISettingRegistry, ITranslator],
  optional: [ICommandPalette, ILauncher, IStatusBar, ILayoutRestorer, IDefaultFileBrowser],
  activate
};

export default [plugin, activityPlugin];
