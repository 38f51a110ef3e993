import { LabIcon } from '@jupyterlab/ui-components';

function icon(name: string, path: string): LabIcon {
  return new LabIcon({
    name: `gpulab:${name}`,
    svgstr:
      `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">` +
      `<path class="jp-icon3 jp-icon-selectable" fill="#616161" fill-rule="evenodd" d="${path}"/></svg>`
  });
}

/** A graphics card. */
export const gpuIcon = icon(
  'gpu',
  'M0 3h4v2h19v13h-6v3H8v-3H4v4H2V5H0zM4 7v9h17V7zM16 8a3.5 3.5 0 100 7 3.5 3.5 0 000-7z' +
    'm0 2.3a1.2 1.2 0 110 2.4 1.2 1.2 0 010-2.4zM6 9h5v2H6zM6 12h5v2H6z'
);
/** A paper plane. */
export const submitIcon = icon(
  'submit',
  'M22.5 1.5L15 23l-4.6-9.4L1 9zM6.2 9.3l4.7 2.3 6.2-6.1zM12.4 13.1l2.3 4.7 3.8-10.9z'
);
export const boardIcon = icon(
  'board',
  'M2 3h2v16h18v2H2zM6.2 5.5l1.9-.7 2.7 6.9 3.4-1.2 2.7 3.5H22v2h-6.1l-2.4-3.1-3.9 1.4z'
);
/** A monitor. */
export const desktopIcon = icon('desktop', 'M1 3h22v15h-9v2h3v2H7v-2h3v-2H1zM3 5v11h18V5z');
/** A table. */
export const runsIcon = icon(
  'runs',
  'M2 3h20v18H2zM4 9v4h5V9zM11 9v4h9V9zM4 15v4h5v-4zM11 15v4h9v-4z'
);
/** A box. */
export const modelIcon = icon(
  'model',
  'M12 1l10 5.5v11L12 23 2 17.5v-11zM5.1 7.1l6.9 3.8 6.9-3.8L12 3.3zM4 8.8v7.5l7 3.9v-7.6zM13 12.6v7.6l7-3.9V8.8z'
);
/** Layers. */
export const imagesIcon = icon(
  'images',
  'M12 2l11 6-11 6L1 8zM5.2 8l6.8 3.7L18.8 8 12 4.3zM1 12l2.1-1.1 8.9 4.8 8.9-4.8L23 12l-11 6zM1 16l2.1-1.1 8.9 4.8 8.9-4.8L23 16l-11 6z'
);
/** A bar chart. */
export const usageIcon = icon('usage', 'M2 19h20v2H2zM4 11h4v6H4zM10 3h4v14h-4zM16 8h4v9h-4z');
export const tagIcon = icon(
  'tag',
  'M2 2h10l11 11-10 10L2 12zM4 4v7.2l9 9 7.2-7.2-9-9zM8 6.3a1.7 1.7 0 110 3.4 1.7 1.7 0 010-3.4z'
);
