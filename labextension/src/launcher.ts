// TensorBoard in a tab, and the tour.

import { ILayoutRestorer, JupyterFrontEnd } from '@jupyterlab/application';
import { MainAreaWidget } from '@jupyterlab/apputils';
import { PageConfig, PathExt, URLExt } from '@jupyterlab/coreutils';
import { ILauncher } from '@jupyterlab/launcher';
import { ServerConnection } from '@jupyterlab/services';
import { IFrame } from '@jupyterlab/ui-components';

import { request } from './api';
import { CommandIDs } from './commands';
import { boardIcon, submitIcon } from './icons';
import { IServices } from './services';
import { Tabs, titleByJob } from './tabs';
import { trans } from './translation';
import { reporting } from './wording';

const TOUR = 'gpulab-tour.ipynb';

async function openBoard(
  services: IServices,
  tabs: Tabs,
  job: string | null
): Promise<MainAreaWidget> {
  const { baseUrl } = services.app.serviceManager.serverSettings;
  let url = URLExt.join(baseUrl, 'gpulab/tensorboard/');
  if (job) {
    url = (await request<{ url: string }>(`jobs/${encodeURIComponent(job)}/board`, 'POST')).url;
  } else {
    // TensorBoard shows only what has been linked, and would otherwise open empty.
    const { jobs } = await request<{ jobs: { id: string; tensorboard: boolean }[] }>('jobs');
    await Promise.allSettled(
      jobs.filter(each => each.tensorboard).map(each => request(`jobs/${each.id}/board`, 'POST'))
    );
  }
  return tabs.show(job ?? 'all', { job, isRestored: true }, () => {
    const content = new IFrame({
      sandbox: [
        'allow-scripts',
        'allow-same-origin',
        'allow-forms',
        'allow-popups',
        'allow-downloads'
      ],
      referrerPolicy: 'same-origin'
    });
    content.url = url;
    content.node.querySelector('iframe')?.setAttribute('title', 'TensorBoard');
    const widget = new MainAreaWidget({ content });
    widget.title.label = 'TensorBoard';
    widget.title.icon = boardIcon;
    if (job) {
      titleByJob(services, widget, job, name => `TensorBoard: ${name}`);
    }
    return widget;
  });
}

/** A copy that is there already is the user's, and is opened as it is. */
async function openTour(app: JupyterFrontEnd, folder: string): Promise<unknown> {
  const { contents, serverSettings } = app.serviceManager;
  const path = PathExt.join(folder, TOUR);
  try {
    await contents.get(path, { content: false });
  } catch (error) {
    if (!(error instanceof ServerConnection.ResponseError && error.response.status === 404)) {
      throw error;
    }
    const url = URLExt.join(
      PageConfig.getOption('fullLabextensionsUrl'),
      'jupyter-gpu-lab/tour.ipynb'
    );
    const response = await fetch(url, { ...serverSettings.init, cache: 'no-store' });
    if (!response.ok) {
      throw new Error(trans.__('The tour is missing. Install jupyter-gpu-lab again.'), {
        cause: error
      });
    }
    await contents.save(path, { type: 'notebook', format: 'json', content: await response.json() });
  }
  return app.commands.execute('docmanager:open', { path });
}

export function addLaunchers(
  services: IServices,
  launcher: ILauncher | null,
  restorer: ILayoutRestorer | null
): void {
  const { app } = services;
  const boards = new Tabs(services, restorer, 'gpulab-board', CommandIDs.openTensorBoard);
  app.commands.addCommand(CommandIDs.openTensorBoard, {
    label: ({ isPalette }) => (isPalette ? trans.__('Open TensorBoard') : 'TensorBoard'),
    caption: trans.__("Show your recent jobs' logs in TensorBoard"),
    icon: ({ isPalette }) => (isPalette ? undefined : boardIcon),
    execute: ({ job, isRestored }) => {
      const open = () => openBoard(services, boards, typeof job === 'string' ? job : null);
      // Lab forgets a tab that fails to come back, as that of a deleted job does.
      return isRestored ? open() : reporting(trans.__('Cannot Open TensorBoard'), open);
    }
  });
  app.commands.addCommand(CommandIDs.openTour, {
    label: ({ isPalette }) =>
      isPalette ? trans.__('Open the GPU Lab Tour') : trans.__('GPU Lab Tour'),
    caption: trans.__('Open a notebook that shows how to run cells as jobs'),
    icon: ({ isPalette }) => (isPalette ? undefined : submitIcon),
    execute: ({ cwd }) =>
      reporting(trans.__('Cannot Open the Tour'), () =>
        openTour(app, typeof cwd === 'string' ? cwd : '')
      )
  });
  for (const command of [CommandIDs.openTour, CommandIDs.openTensorBoard]) {
    launcher?.add({ command, category: trans.__('GPU Lab') });
  }
}
