// What the extension asks of a kernel.

import { ISessionContext } from '@jupyterlab/apputils';
import { Kernel, KernelMessage } from '@jupyterlab/services';

import { trans } from './translation';

export const PACKAGE = 'jupyter_gpu_lab';
const KERNEL_MS = 60_000;
const NOT_INSTALLED = 'GpulabNotInstalled';
// Any folder of the package's name can be imported, so one of its modules is asked for. The error
// gets a class of its own, to tell it from another missing module, and leaves no name behind.
const CHECK_INSTALLED = `try:
    __import__("${PACKAGE}.errors")
except ModuleNotFoundError:
    raise type("${NOT_INSTALLED}", (Exception,), {})
`;

const REFUSED = 'GpulabRefused';
// Passes an error of ours on as data. `as` would bind, and then delete, a name of the user's.
const CATCH_REFUSAL = `except __import__("${PACKAGE}.errors").errors.GpulabError:
    raise type("${REFUSED}", (Exception,), {})(
        (lambda error: __import__("json").dumps([str(error), getattr(error, "names", [])]))(
            __import__("sys").exc_info()[1]
        )
    ) from None
`;

/** A pull would overwrite the user's own values of these variables. */
export class Conflict extends Error {
  constructor(
    message: string,
    readonly names: string[]
  ) {
    super(message);
  }
}

/** A notebook that has just opened is still finding its kernel, and may never get one. */
export async function whenReady(context: ISessionContext): Promise<ISessionContext> {
  await Promise.race([context.ready, new Promise(done => setTimeout(done, KERNEL_MS))]);
  return context;
}

/** It waits for nothing, so that requests keep their place among the user's cells. */
export function pythonKernel(context: ISessionContext): Kernel.IKernelConnection {
  const kernel = context.session?.kernel;
  if (!kernel) {
    throw new Error(
      trans.__('This notebook has no kernel. Choose a Python kernel, and try again.')
    );
  }
  if (kernel.status === 'dead') {
    throw new Error(trans.__('The kernel has died. Restart it, and try again.'));
  }
  const language = context.specsManager.specs?.kernelspecs[kernel.name]?.language;
  if (language && !/^i?python/i.test(language)) {
    throw new Error(
      trans.__('Jobs need a Python kernel, and this one runs %1. Change the kernel.', language)
    );
  }
  return kernel;
}

/** Runs a line of code outside the notebook's history, and gives what it said. */
async function execute(
  kernel: Kernel.IKernelConnection,
  code: string,
  silent: boolean
): Promise<string> {
  const said: string[] = [];
  const future = kernel.requestExecute({
    code: `${CHECK_INSTALLED}try:\n    ${code}\n${CATCH_REFUSAL}`,
    silent,
    store_history: false,
    allow_stdin: false,
    stop_on_error: false
  });
  future.onIOPub = message => {
    if (KernelMessage.isStreamMsg(message)) {
      said.push(message.content.text.trim());
    } else if (KernelMessage.isDisplayDataMsg(message) && !message.content.transient?.display_id) {
      said.push(String(message.content.data['text/plain'] ?? ''));
    }
  };
  const { content } = await future.done.catch(() => {
    throw new Error(trans.__('The kernel stopped before it could answer. Try again.'));
  });
  if (content.status === 'ok') {
    return said.filter(Boolean).join('\n');
  }
  if (content.status !== 'error') {
    throw new Error(
      trans.__('A cell before it failed, so the kernel dropped the request. Try again.')
    );
  }
  if (content.ename === NOT_INSTALLED) {
    throw new Error(
      trans.__(
        "jupyter-gpu-lab is not installed in this kernel's environment. Install it there, or change the kernel."
      )
    );
  }
  if (content.ename === REFUSED) {
    const [message, names] = JSON.parse(content.evalue) as [string, string[]];
    throw names.length ? new Conflict(message, names) : new Error(message);
  }
  throw new Error(`${content.ename}: ${content.evalue}`);
}

export async function loadMagics(kernel: Kernel.IKernelConnection): Promise<void> {
  await execute(kernel, `get_ipython().extension_manager.load_extension("${PACKAGE}")`, true);
}

/** Python for a call of one of a job's methods. Text in JSON is text in Python too. */
function callOn(id: string, method: string, texts: string[], ...more: string[]): string {
  const given = [...texts.map(text => JSON.stringify(text)), ...more].join(', ');
  return `__import__("${PACKAGE}").get_job(${JSON.stringify(id)}).${method}(${given})`;
}

/** With no `names`, all the variables. */
export function pull(
  kernel: Kernel.IKernelConnection,
  id: string,
  names: string[],
  force: boolean
): Promise<string> {
  return execute(kernel, callOn(id, 'pull', names, `force=${force ? 'True' : 'False'}`), false);
}

export function keep(
  kernel: Kernel.IKernelConnection,
  id: string,
  name: string,
  variable: string
): Promise<string> {
  return execute(kernel, callOn(id, 'keep', [name, variable]), true);
}
