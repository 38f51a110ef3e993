// Tells a hub's server when someone is at the page. Its polling alone leaves the server idle.

import { JupyterFrontEndPlugin } from '@jupyterlab/application';
import { PageConfig } from '@jupyterlab/coreutils';

import { request } from './api';

// Not `scroll`, which growing output causes too.
const INPUT_EVENTS = ['keydown', 'input', 'pointerdown', 'wheel'];
const PAUSE_MS = 3000;

function reportInput(): void {
  let reported = -Infinity;
  let pointer = '';

  function report(): void {
    if (performance.now() > reported + PAUSE_MS) {
      reported = performance.now();
      request('activity', 'POST').catch(() => undefined); // the next input tries again
    }
  }

  /** A browser may repeat the last position when the page changes under a pointer at rest. */
  function reportMove(event: PointerEvent): void {
    const position = `${event.screenX},${event.screenY}`;
    if (position !== pointer) {
      pointer = position;
      report();
    }
  }

  /** Events do not leave a frame, such as TensorBoard's. One of another origin has no document. */
  function listenInFrame(event: Event): void {
    const inner = (event.target as HTMLIFrameElement).contentDocument;
    if (inner) {
      listen(inner);
    }
  }

  function listen(page: Document): void {
    const options = { capture: true, passive: true };
    for (const name of INPUT_EVENTS) {
      page.defaultView?.addEventListener(name, event => event.isTrusted && report(), options);
    }
    page.addEventListener('pointermove', reportMove, options);
    page.addEventListener('load', listenInFrame, options);
  }

  listen(document);
  report();
}

export const activityPlugin: JupyterFrontEndPlugin<void> = {
  id: 'jupyter-gpu-lab:activity',
  description: "Tells a hub's server when someone is at the page.",
  autoStart: true,
  activate: () => {
    if (PageConfig.getOption('gpulabReportsInput') === 'true') {
      reportInput();
    }
  }
};
