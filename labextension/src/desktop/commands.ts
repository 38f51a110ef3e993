// The command that opens a job's desktop in a tab.

import { ILayoutRestorer } from '@jupyterlab/application';
import { Dialog, MainAreaWidget, showDialog } from '@jupyterlab/apputils';
import { pasteIcon, ToolbarButton } from '@jupyterlab/ui-components';
import { Widget } from '@lumino/widgets';

import { isActive } from '../api';
import { CommandIDs } from '../commands';
import { desktopIcon } from '../icons';
import { IServices } from '../services';
import { Tabs, titleByJob } from '../tabs';
import { trans } from '../translation';
import { reporting } from '../wording';
import { Viewer } from './viewer';

/** In a text box, since browsers let a page use the clipboard itself only in some settings. */
async function editClipboard(viewer: Viewer): Promise<void> {
  const title = trans.__("The Desktop's Clipboard");
  const box = document.createElement('textarea');
  box.className = 'gpulab-desktop-clipboard';
  box.value = viewer.copied;
  box.placeholder = trans.__('Paste here, send it, and paste again on the desktop.');
  box.setAttribute('aria-label', title);
  box.select();
  const body = new Widget();
  body.node.append(box);
  const buttons = [Dialog.cancelButton(), Dialog.okButton({ label: trans.__('Send') })];
  if ((await showDialog({ title, body, buttons, focusNodeSelector: 'textarea' })).button.accept) {
    viewer.offer(box.value);
  }
}

function makeTab(services: IServices, job: string): MainAreaWidget {
  const viewer = new Viewer(job, services.store);
  const widget = new MainAreaWidget({ content: viewer });
  const clipboard = new ToolbarButton({
    icon: pasteIcon,
    label: trans.__('Clipboard'),
    tooltip: trans.__('Copy text from the desktop, or send text to it'),
    onClick: () => void editClipboard(viewer)
  });
  clipboard.addClass('gpulab-desktop-button');
  widget.toolbar.addItem('clipboard', clipboard);
  widget.title.icon = desktopIcon;
  titleByJob(services, widget, job);
  return widget;
}

function newestDesktop({ store }: IServices): string {
  const newest = store.jobs.find(job => job.desktop && isActive(job));
  if (!newest) {
    throw new Error(trans.__('You have no desktop. Start one with New Job, as template desktop.'));
  }
  return newest.id;
}

export function addDesktops(services: IServices, restorer: ILayoutRestorer | null): void {
  const tabs = new Tabs(services, restorer, 'gpulab-desktop', CommandIDs.openDesktop);
  services.app.commands.addCommand(CommandIDs.openDesktop, {
    label: trans.__('Open Desktop'),
    caption: trans.__("Show a job's graphical session"),
    execute: args =>
      reporting(trans.__('Cannot Open a Desktop'), () => {
        const job = typeof args.job === 'string' ? args.job : newestDesktop(services);
        return tabs.show(job, { job }, () => makeTab(services, job));
      })
  });
}
