// Tells a kernel its notebook's new name, which its jobs are named after.

import { NotebookPanel } from '@jupyterlab/notebook';

// Jupyter gives a kernel the notebook's full path as it starts, and changes it only at a restart.
// Within the server's folder the two paths are the page's, so only that end is replaced.
const RENAME = `
import os
path = os.environ.get("JPY_SESSION_NAME", "")
if path.endswith(old):
    os.environ["JPY_SESSION_NAME"] = path.removesuffix(old) + new
`;

export function followRenames({ context, sessionContext }: NotebookPanel): void {
  let before = context.localPath;
  context.pathChanged.connect(() => {
    const names = JSON.stringify({ old: `/${before}`, new: `/${context.localPath}` });
    before = context.localPath;
    const kernel = sessionContext.session?.kernel;
    const language =
      kernel && sessionContext.specsManager.specs?.kernelspecs[kernel.name]?.language;
    if (kernel?.status !== 'dead' && language === 'python') {
      const code = `exec(${JSON.stringify(RENAME)}, ${names})`;
      kernel?.requestExecute({ code, silent: true, store_history: false, stop_on_error: false });
    }
  });
}
