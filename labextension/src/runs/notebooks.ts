// The notebooks that results and models are loaded into, and the kernel that keeps a model.

import { PathExt } from '@jupyterlab/coreutils';
import { NotebookActions, NotebookPanel } from '@jupyterlab/notebook';
import { Kernel } from '@jupyterlab/services';
import { UUID } from '@lumino/coreutils';

import { pythonKernel, whenReady } from '../kernel';
import { IServices } from '../services';
import { trans } from '../translation';
import { IField } from './dialogs';
import { IRun } from './rows';

/** The path of the notebook that made it, if this server reaches that. */
export function notebookOf(run: IRun): string | undefined {
  const path = run.values.notebook;
  return typeof path === 'string' && !path.startsWith('/') ? path : undefined;
}

/** A choice of the open notebooks, with the one last used first, and of a run's `own`. */
export function notebookField({ notebooks }: IServices, own?: string): IField {
  const open = [notebooks.currentWidget, ...notebooks.filter(() => true)];
  const paths = [...open.map(panel => panel?.context.path), own];
  const choices = [...new Set(paths)].flatMap((path): [string, string][] =>
    path ? [[path, path]] : []
  );
  if (!choices.length) {
    throw new Error(trans.__('Open the notebook to load it into, and try again.'));
  }
  return { label: trans.__('Notebook'), value: choices[0][0], choices };
}

/** Runs `code` in a new cell under the active one, so that the notebook says where it is from. */
export async function addCell(panel: NotebookPanel, code: string): Promise<void> {
  await panel.context.ready;
  await panel.revealed;
  pythonKernel(await whenReady(panel.sessionContext));
  const { content } = panel;
  const index = content.activeCellIndex + 1;
  const cell = { cell_type: 'code', source: code, metadata: { trusted: true } };
  content.model?.sharedModel.insertCell(index, cell);
  content.deselectAll();
  content.activeCellIndex = index;
  void NotebookActions.run(content, panel.sessionContext);
}

/** That of the notebook's kernel, which has the run's libraries. Else the server's default. */
async function kernelName({ app }: IServices, path?: string): Promise<string | undefined> {
  const { contents, kernelspecs } = app.serviceManager;
  const file = path ? await contents.get(path, { content: true }).catch(() => null) : null;
  const name = file?.content?.metadata?.kernelspec?.name;
  return kernelspecs.specs?.kernelspecs[name] ? name : kernelspecs.specs?.default;
}

/**
 * The server loads no pickle, so a kernel must. The run's own notebook serves if it is open and
 * idle. Otherwise a kernel is started in its folder, and shut down afterwards.
 */
export async function withKernelFor<T>(
  services: IServices,
  run: IRun,
  work: (kernel: Kernel.IKernelConnection) => Promise<T>
): Promise<T> {
  const path = notebookOf(run);
  const context = services.notebooks.find(each => each.context.path === path)?.sessionContext;
  const own = context?.session?.kernel;
  if (context && own?.status === 'idle') {
    return work(pythonKernel(context));
  }
  const name = own?.name ?? (await kernelName(services, path));
  const session = await services.app.serviceManager.sessions.startNew({
    path: PathExt.join(PathExt.dirname(path ?? ''), `gpulab-keep-${UUID.uuid4()}`),
    name: trans.__('Keeping a model'),
    type: 'console',
    kernel: { name }
  });
  try {
    return await work(session.kernel!);
  } finally {
    await session.shutdown().catch(console.warn);
  }
}
