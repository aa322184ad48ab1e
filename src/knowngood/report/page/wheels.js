// Only the reader's browser knows where the page is served. The address is quoted for a shell.
const withIndex = (command, index) => command.replace(/INDEX_URL$/, () => `'${new URL(index, location.href).href.replaceAll("'", "%27")}'`);
