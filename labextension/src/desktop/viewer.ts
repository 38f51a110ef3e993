// A job's desktop, drawn by noVNC. It is connected only while it can be seen.

import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';
import { Widget } from '@lumino/widgets';
import type RFB from '@novnc/novnc';

import { request } from '../api';
import { isOver, stateName } from '../states';
import { JobStore } from '../store';
import { trans } from '../translation';
import { messageOf } from '../wording';

const RETRY_MS = 2000;

function openSocket(job: string): WebSocket {
  const { wsUrl, token, appendToken } = ServerConnection.makeSettings();
  const url = URLExt.join(wsUrl, 'gpulab/desktop', encodeURIComponent(job));
  // As for a kernel: the token is added only where the page's cookie would not be sent.
  return new WebSocket(appendToken && token ? url + URLExt.objectToQueryString({ token }) : url);
}

export class Viewer extends Widget {
  /** What was last copied on the desktop. */
  copied = '';

  private _screen = document.createElement('div');
  private _notice = document.createElement('div');
  private _rfb: RFB | null = null;
  private _timer = 0;
  private _isAsking = false;

  constructor(
    private _job: string,
    private _store: JobStore
  ) {
    super();
    this.addClass('gpulab-desktop');
    this._screen.className = 'gpulab-desktop-screen';
    // Keys and the right button are the desktop's, and not Lab's.
    this._screen.dataset.lmSuppressShortcuts = 'true';
    this._screen.dataset.jpSuppressContextMenu = 'true';
    this._notice.className = 'gpulab-desktop-notice';
    this._notice.setAttribute('role', 'status');
    this.node.tabIndex = -1;
    this.node.append(this._screen, this._notice);
    this._say(trans.__('Connecting…'));
  }

  /** Puts text on the desktop's clipboard. */
  offer(text: string): void {
    this._rfb?.clipboardPasteFrom(text);
    this._rfb?.focus();
  }

  dispose(): void {
    this._disconnect();
    super.dispose();
  }

  protected onAfterAttach(): void {
    this._retry(0);
  }

  protected onAfterShow(): void {
    this._retry(0);
  }

  /** A hidden tab has no size, which noVNC would ask the desktop to take. */
  protected onBeforeHide(): void {
    this._disconnect();
  }

  protected onActivateRequest(): void {
    (this._rfb ?? this.node).focus();
  }

  private _say(text: string): void {
    this._notice.textContent = text;
  }

  private _retry(delay = RETRY_MS): void {
    window.clearTimeout(this._timer);
    this._timer = window.setTimeout(() => void this._connectWhenReady(), delay);
  }

  private async _connectWhenReady(): Promise<void> {
    if (!this.isVisible || this._rfb || this._isAsking) {
      return;
    }
    const job = this._store.get(this._job);
    this._isAsking = true;
    try {
      const { ready } = await request<{ ready: boolean }>(`jobs/${this._job}/desktop`);
      if (ready) {
        return await this._connect();
      }
      const isQueued = job && job.state !== 'running';
      this._say(
        isQueued ? `${stateName(job, trans)}. ${job.message}` : trans.__('Waiting for the desktop…')
      );
    } catch (error) {
      this._say(messageOf(error));
      if (job === null || (job && isOver(job))) {
        return;
      }
    } finally {
      this._isAsking = false;
    }
    this._retry();
  }

  private async _connect(): Promise<void> {
    const { default: Client } = await import('@novnc/novnc');
    if (!this.isVisible) {
      return;
    }
    const socket = openSocket(this._job);
    const rfb = new Client(this._screen, socket);
    this._rfb = rfb;
    rfb.background = 'var(--jp-layout-color2)';
    rfb.resizeSession = true;
    rfb.scaleViewport = true; // for when another viewer has set the size
    rfb.addEventListener('connect', () => {
      this._say('');
      if (this.parent?.node.contains(document.activeElement)) {
        rfb.focus();
      }
    });
    rfb.addEventListener('clipboard', event => {
      this.copied = (event as CustomEvent<{ text: string }>).detail.text;
    });
    socket.addEventListener('close', ({ reason }) => {
      if (this._rfb === rfb) {
        this._rfb = null;
        this._say(reason || trans.__('The connection has ended. Trying again…'));
        this._retry();
      }
    });
  }

  private _disconnect(): void {
    this._rfb?.disconnect();
    this._rfb = null;
  }
}
