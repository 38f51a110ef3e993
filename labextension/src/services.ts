import { JupyterFrontEnd } from '@jupyterlab/application';
import { INotebookTracker } from '@jupyterlab/notebook';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { ISettingRegistry } from '@jupyterlab/settingregistry';

import { JobActions } from './actions';
import { JobStore } from './store';

/** What the parts of the extension share. */
export interface IServices {
  app: JupyterFrontEnd;
  notebooks: INotebookTracker;
  rendermime: IRenderMimeRegistry;
  /** Null if they cannot be read: the defaults then hold. */
  settings: ISettingRegistry.ISettings | null;
  store: JobStore;
  actions: JobActions;
}
